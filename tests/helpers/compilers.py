"""The quick tests use the machine's own compiler. Those that use a second one are slow tests."""

from gradchain.sim.compiler import find_compiler


def second_compiler():
    return "g++" if find_compiler().is_clang else "clang++"
