"""Holds what `verify` found, and its JUnit XML."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path

from junitparser import Failure, JUnitXml, TestCase, TestSuite

from gradchain.hwgen.support.errors import RunError
from gradchain.hwgen.support.files import write_whole


@dataclass(frozen=True)
class Result:
    """Holds the result of one bench in one run."""

    bench: str
    run: str
    cycles: int  # of the whole run
    problems: tuple[str, ...]  # none if it passed
    waveform: Path | None = None
    tile_use: Mapping[str, float] = field(default_factory=dict)
    link_payload: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Verification:
    seed: int
    results: tuple[Result, ...]
    junit: Path

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.problems]

    @property
    def failed(self) -> int:
        return len(self.failures)

    @property
    def passed(self) -> int:
        return len(self.results) - self.failed

    @property
    def tile_use(self) -> dict[str, float]:
        """Returns each kernel's share of cycles in which its tile fired while it was fed at full rate."""
        return {name: share for result in self.results for name, share in result.tile_use.items()}

    @property
    def link_payload(self) -> dict[str, float]:
        """Returns each wire's share of cycles in which it delivered payload while clean and loaded."""
        return {name: share for result in self.results for name, share in result.link_payload.items()}

    def summary(self) -> dict[str, object]:
        return {
            "passed": self.passed,
            "failed": self.failed,
            "seed": self.seed,
            "failures": [
                {"bench": it.bench, "run": it.run, "problems": it.problems, "waveform": str(it.waveform)}
                for it in self.failures
            ],
            "tile_use": self.tile_use,
            "link_payload": self.link_payload,
            "junit": str(self.junit),
        }

    def write_junit(self) -> None:
        suite = TestSuite("gradchain verify")
        suite.add_property("seed", str(self.seed))
        for result in self.results:
            case = TestCase(result.run, result.bench)
            case.system_out = f"Seed {self.seed}, {result.cycles:,} cycles."
            if result.problems:
                failure = Failure(result.problems[0])
                failure.text = "\n".join([*result.problems, f"Waveform: {result.waveform}"])
                case.result = [failure]
            suite.add_testcase(case)
        document = JUnitXml()
        document.add_testsuite(suite)
        document.write(content := BytesIO(), pretty=True)
        try:
            write_whole(self.junit, content.getvalue())
        except OSError as error:
            raise RunError(
                f"Cannot write {self.junit} ({error.strerror}). Make room, or give --out another folder."
            ) from None
