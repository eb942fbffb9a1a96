"""OpenMP's binding of threads takes no core from pynet, and a real restriction still holds."""

import importlib.util
import multiprocessing
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import pynet
from pynet import runtime
from tests.parallel.launching import launch
from tests.robustness.common import X, Y, classifier, run_apart, with_openmp
from tests.test_runtime import team_size

CORES = sorted(os.sched_getaffinity(0))[:2] if sys.platform == "linux" else []
pytestmark = [
    with_openmp,
    pytest.mark.skipif(min(len(CORES), runtime._container_cores()) < 2, reason="it needs 2 cores"),
]

BINDINGS = {
    "OMP_PROC_BIND": "true",
    "OMP_PLACES": "threads",
    "GOMP_CPU_AFFINITY": " ".join(map(str, CORES)),
}
each_binding = pytest.mark.parametrize(
    "variables", [{name: value} for name, value in BINDINGS.items()], ids=BINDINGS
)


def pin(cores):
    return f"import os; os.sched_setaffinity(0, {cores})\n"


def imports(*packages):
    for package in packages:
        if not importlib.util.find_spec(package):
            pytest.skip(f"{package} is not installed")
    return "".join(f"import {package}\n" for package in packages)


def masks(prefix=None):
    """Return the distinct affinities of all threads, or of Python's whose names start so."""
    named = (x.native_id for x in threading.enumerate() if x.name.startswith(prefix))
    threads = map(int, os.listdir("/proc/self/task")) if prefix is None else named
    return {tuple(sorted(os.sched_getaffinity(thread))) for thread in threads}


def check_team(cores):
    assert (team_size(), pynet.get_num_threads()) == (len(cores), len(cores))
    assert masks() == {tuple(cores)}


def check_hogwild(cores):
    seen = []
    look = pynet.callbacks.LambdaCallback(on_epoch_end=lambda *_: seen.append(masks("pynet-hog")))
    classifier().fit(X, Y, verbose=0, callbacks=[look], strategy=pynet.parallel.Hogwild())
    assert seen == [{tuple(cores)} if len(cores) > 1 else set()]


def check_everywhere(cores):
    # First, while nothing but an import has had the chance to unbind this thread.
    for method in "spawn", "fork":
        child = multiprocessing.get_context(method).Process(target=check_team, args=[cores])
        child.start()
        child.join()
        assert child.exitcode == 0
    check_team(cores)
    check_hogwild(cores)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(check_team, cores).result()


@each_binding
def test_teams_threads_and_children_have_all_the_cores(variables):
    run_apart(check_everywhere, CORES, first=pin(CORES), **variables)


@pytest.mark.parametrize("order", ["sklearn", "pynet sklearn", "torch", "sklearn torch"])
def test_the_order_of_imports_makes_no_difference(order):
    first = pin(CORES) + imports(*order.split())
    run_apart(check_everywhere, CORES, first=first, OMP_PROC_BIND="true", PYTHONWARNINGS="ignore")


def test_a_policy_that_binds_a_team_to_one_place_does_not_hold():
    run_apart(check_team, CORES, first=pin(CORES), OMP_PROC_BIND="master")


@each_binding
@pytest.mark.parametrize("core", CORES)
def test_a_restriction_from_the_start_holds(variables, core):
    run_apart(check_team, [core], first=pin([core]), **variables)


def test_a_restriction_holds_though_another_package_came_first():
    run_apart(
        check_team, CORES[1:], first=pin(CORES[1:]) + imports("sklearn"), OMP_PROC_BIND="true"
    )


def test_a_list_of_places_is_a_restriction():
    run_apart(check_team, CORES[1:], OMP_PLACES=f"{{{CORES[1]}}}", OPENBLAS_NUM_THREADS="1")


def train_within(core):
    pynet.set_num_threads(2)
    team_size()
    os.sched_setaffinity(0, [core])
    import sklearn  # noqa: F401

    assert (team_size(), masks()) == (2, {(core,)})


@pytest.mark.parametrize("core", CORES)
def test_a_later_restriction_holds_even_to_the_first_place(core):
    run_apart(train_within, core, first=pin(CORES), OMP_PROC_BIND="true", OPENBLAS_NUM_THREADS="1")


def train_in_a_bound_thread(cores):
    from scipy import sparse

    from pynet.estimators import SGDClassifier, descent

    seen, run_together = set(), descent.run_together

    def watched(workers, pool):
        run_together(workers, pool)
        seen.update(masks("ThreadPoolExecutor"))

    def work():
        os.sched_setaffinity(0, cores[:1])  # as a parallel region of another package does
        check_hogwild(cores)
        SGDClassifier(hogwild=True).fit(sparse.eye(len(Y), format="csr"), Y)

    descent.run_together = watched
    (thread := threading.Thread(target=work)).start()
    thread.join()
    assert seen == {tuple(cores)}


def test_hogwild_and_the_estimators_unbind_their_workers():
    first = pin(CORES) + imports("sklearn")
    run_apart(train_in_a_bound_thread, CORES, first=first, OMP_PROC_BIND="true")


def check_rank(given):
    strategy = pynet.parallel.MPI()
    classifier().fit(X, Y, verbose=0, strategy=strategy)
    pynet.set_num_threads(2)
    assert (team_size(), os.sched_getaffinity(0)) == (2, given)
    assert pynet.parallel.world.join().threads == 1


@each_binding
@pytest.mark.parametrize("is_bound", [False, True], ids=["free", "bound"])
def test_ranks_keep_the_cores_that_their_launcher_gave_them(variables, is_bound, monkeypatch):
    pytest.importorskip("mpi4py")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    options = ["-bind-to", "user:{},{}".format(*CORES)] if is_bound else []
    code = "" if is_bound else pin(CORES)
    code += f"import os; given = os.sched_getaffinity(0); assert len(given) == {2 - is_bound}\n"
    code += f"from {__name__} import check_rank; check_rank(given)"
    result = launch(2, "-c", code, options=options)
    assert result.returncode == 0, result.stderr
