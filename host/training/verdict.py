"""Makes the checks that a run may fail after it has written every file."""

from gradchain.host.data import Dataset
from gradchain.host.run import Run
from gradchain.host.training.accuracy_warning import targets_out_of_reach
from gradchain.hwgen.support.errors import RunError


class CheckFailed(RunError):
    """The run finished, and `run` holds it, but its model is not to be trusted."""

    def __init__(self, message: str, run: Run) -> None:
        super().__init__(message)
        self.run = run


def check_result(run: Run, data: Dataset) -> None:
    if cause := _float_gap(run) or targets_out_of_reach(run, data):
        kept = f"Every file is kept in {run.folder}." if run.folder else "This error's `run` holds the run."
        raise CheckFailed(f"{cause} {kept}", run)


def _float_gap(run: Run) -> str | None:
    if not run.float_check or run.float_check.passed:
        return None
    remedy = (
        "Generate the design with --precision int16, and train again."
        if run.precision == "int8"
        else "Check that the test set is scaled as the training set is. `gradchain compare` shows whether a "
        "layer loses precision even at int16."
    )
    return f"The saved weights are not the model that the device ran. {run.float_check} {remedy}"
