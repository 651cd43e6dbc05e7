"""Generate, check and drive chains of FPGAs that train CNNs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gradchain.approximating import Approximation as Approximation
    from gradchain.approximating import approximate as approximate
    from gradchain.building import builds as builds
    from gradchain.building import selftest as selftest
    from gradchain.building import vectors as vectors
    from gradchain.checking import doctor as doctor
    from gradchain.checking import verify as verify
    from gradchain.comparing import compare as compare
    from gradchain.designing import Design as Design
    from gradchain.designing import generate as generate
    from gradchain.designing import lower as lower
    from gradchain.designing import plan as plan
    from gradchain.designing import split as split
    from gradchain.designing import sweep as sweep
    from gradchain.host.prediction.loop import Prediction as Prediction
    from gradchain.host.run import Run as Run
    from gradchain.hwgen.importers import ImportNotice as ImportNotice
    from gradchain.hwgen.support.errors import InputError as InputError
    from gradchain.hwgen.support.errors import RunError as RunError
    from gradchain.predicting import predict as predict
    from gradchain.reporting import report as report
    from gradchain.running import demo as demo
    from gradchain.running import train as train
    from gradchain.sim.timed import Simulation as Simulation
    from gradchain.sim.verilator.wires import Wires as Wires
    from gradchain.simulating import simulate as simulate
    from gradchain.synthesising import synth as synth

# Each is imported on first use, so that the command line starts without NumPy or OpenCL.
_EXPORTS = {
    "approximating": ("Approximation", "approximate"),
    "building": ("builds", "selftest", "vectors"),
    "checking": ("doctor", "verify"),
    "comparing": ("compare",),
    "designing": ("Design", "generate", "lower", "plan", "split", "sweep"),
    "host.prediction.loop": ("Prediction",),
    "host.run": ("Run",),
    "hwgen.support.errors": ("InputError", "RunError"),
    "hwgen.importers": ("ImportNotice",),
    "predicting": ("predict",),
    "reporting": ("report",),
    "running": ("demo", "train"),
    "sim.timed": ("Simulation",),
    "sim.verilator.wires": ("Wires",),
    "simulating": ("simulate",),
    "synthesising": ("synth",),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gradchain' has no attribute {name!r}")
    return getattr(import_module(f"gradchain.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
