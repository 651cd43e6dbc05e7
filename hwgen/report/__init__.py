"""Makes self-contained pages, and shows a plan on them. See docs/reports.md."""
