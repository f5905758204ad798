"""Which kind of claim a search makes."""

import os

from bitmill.config.errors import InputError, located
from bitmill.config.sources import ExperimentSource
from bitmill.search.minimize.file.files import FILE_COSTS, why_no_file
from bitmill.search.minimize.file.plan import FilePlan
from bitmill.search.minimize.file.search import FileSearch
from bitmill.search.minimize.method.plan import MethodPlan
from bitmill.search.minimize.method.search import MethodSearch
from bitmill.search.minimize.request import Request, Timed
from bitmill.search.minimize.search import Search


def plan_search(
    source: ExperimentSource, out: str | os.PathLike[str], local: bool, alone: Timed | None = None
) -> Search:
    """Raises an `InputError` unless the search can give a sound answer. It writes nothing."""
    request = Request(source, out, local, alone)
    goal, cost, obstacle = request.goal.settings, request.ladder.cost.name, None
    if cost not in FILE_COSTS:
        reason = f"the cost {cost} is one of training, so its claim is about a method."
    elif goal.seeds:
        reason = "minimize.seeds asks for one about a method. Remove one of the two."
    elif obstacle := why_no_file(request):
        reason = obstacle
    else:
        return FileSearch(FilePlan(request))
    of_files = {
        "minimize.under": goal.under,
        "minimize.students": goal.students,
        "data.unlabelled_test": getattr(request.baseline.experiment.data, "unlabelled_test", None),
    }
    with located(request.origins):
        if key := next((key for key, each in of_files.items() if each), None):
            raise InputError(f"is for a claim about a file, and {reason}", key)
    return MethodSearch(MethodPlan(request, obstacle))
