"""The planner: every choice and every refusal, before any file is written."""
