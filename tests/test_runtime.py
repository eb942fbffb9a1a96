"""The instruction set and the number of threads follow the system's settings."""

import os

import pytest

import pynet
from pynet import _core, graph, ops, runtime
from pynet.compiler import Computation
from tests.robustness.common import X, classifier, on_linux, run_apart, train, with_openmp


def team_size():
    """Return the threads that share a product large enough for many."""
    x = graph.placeholder((None, 128))
    program = Computation([x], [ops.tanh(x @ X.T)]).executable((X,), len(X), len(X))
    program.run((X,), program.new_outputs(len(X)), 0, len(X))
    return program.threads_used


def report_threads(requested=None):
    pynet.set_num_threads(requested)
    print(pynet.get_num_threads(), team_size(), train(classifier()).hex())


@with_openmp
@pytest.mark.parametrize(
    ("variables", "requested", "threads"),
    [
        ({"OMP_NUM_THREADS": "1"}, None, 1),
        ({"OMP_NUM_THREADS": "1"}, 3, 3),
        ({"OMP_NUM_THREADS": "4", "OMP_THREAD_LIMIT": "1"}, None, 1),
    ],
)
def test_openmp_variables_set_the_default(variables, requested, threads):
    allowed, used, bits = run_apart(report_threads, requested, **variables).split()
    assert (int(allowed), int(used)) == (threads, threads)
    assert bytes.fromhex(bits) == train(classifier())


@with_openmp
@pytest.mark.parametrize("variables", [{"OMP_THREAD_LIMIT": "3"}, {"OMP_DYNAMIC": "true"}])
def test_a_smaller_team_than_requested_does_all_the_work(variables):
    _, used, bits = run_apart(report_threads, 8, **variables).split()
    assert int(used) <= int(variables.get("OMP_THREAD_LIMIT", 8))
    assert bytes.fromhex(bits) == train(classifier())


@on_linux
def test_affinity_sets_the_default():
    pin = f"import os; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])"
    assert run_apart(report_threads, first=pin).split()[:2] == ["1", "1"]


@with_openmp
@pytest.mark.parametrize("limit", [1, 3])
def test_threadpoolctl_sets_the_default(limit, monkeypatch):
    threadpoolctl = pytest.importorskip("threadpoolctl")
    monkeypatch.setattr(runtime, "thread_limit", 8)
    with threadpoolctl.threadpool_limits(limit):
        assert (pynet.get_num_threads(), team_size()) == (limit, limit)


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "100000"}


UNLIMITED = runtime._MAX_THREADS
GROUPS = {
    "no files": (None, {}, UNLIMITED),
    "no quota": ("0::/", {"cpu.max": "max 100000"}, UNLIMITED),
    "a container": ("0::/", {"cpu.max": "150000 100000"}, 2),
    "under a core": ("0::/", {"cpu.max": "1000 100000"}, 1),
    "a service": ("0::/a/b", {"a/b/cpu.max": "300000 100000", "c/cpu.max": "1 1"}, 3),
    "a tighter parent": ("0::/a/b", {"a/b/cpu.max": "4 1", "a/cpu.max": "2 1"}, 2),
    "an empty file": ("0::/", {"cpu.max": ""}, UNLIMITED),
    "a period of 0": ("0::/", {"cpu.max": "1000 0"}, UNLIMITED),
    "odd names": ("0::/a b/c:\td\r ", {"a b/c:\td\r /cpu.max": "3 1", "a/cpu.max": "1 1"}, 3),
    "a name that is not UTF-8": ("0::/\udcff", {"\udcff/cpu.max": "3 1"}, 3),
    "a name that systemd escaped": (r"0::/a\x2db\040", {r"a\x2db\040/cpu.max": "3 1"}, 3),
    "outside the namespace": ("0::/../a", {"cpu.max": "1 1"}, UNLIMITED),
    "version 1, no quota": ("1:cpu:/", version_1("cpu", "-1"), UNLIMITED),
    "version 1, the host's path": ("2:cpu,cpuacct:/docker/a", version_1("cpu", "200000"), 2),
    "version 1, nested": (
        "3:cpuset:/b\n2:cpu,cpuacct:/a\n0::/",
        version_1("cpu/a", "300000") | version_1("cpu/b", "100000"),
        3,
    ),
}


def cores_under(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(os.fsencode(text + "\n"))
    return runtime._container_cores(str(root))


@on_linux
@pytest.mark.parametrize(("membership", "files", "cores"), GROUPS.values(), ids=GROUPS)
def test_the_tightest_quota_above_the_process_counts(membership, files, cores, tmp_path):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    if membership:
        files["proc/self/cgroup"] = membership
    assert cores_under(tmp_path, files) == cores


# The membership; each mount's top group, folder and kind; and the files, whose quota is 3 cores.
MOUNTS = {
    "a space in the folder": (
        "0::/a",
        [("/", r"/c\040g", "cgroup2 none rw")],
        {"c g/a/cpu.max": "3 1"},
    ),
    "a backslash": ("0::/", [("/", r"/c\134040", "cgroup2  rw")], {r"c\040/cpu.max": "3 1"}),
    "a space in the top group": (
        "0::/my jobs/a",
        [(r"/my\040jobs", "/cg", "cgroup2 none rw")],
        {"cg/a/cpu.max": "3 1", "cg/my jobs/cpu.max": "1 1"},
    ),
    "another group's mount": (
        "0::/ab",
        [("/a", "/other", "cgroup2 none rw"), ("/", "/cg", "cgroup2 none rw")],
        {"other/cpu.max": "1 1", "cg/ab/cpu.max": "3 1"},
    ),
    "both versions": (
        "3:cpuset:/\n2:cpu,cpuacct:/docker/a\n0::/",
        [
            ("/", "/set", "cgroup cgroup rw,cpuset"),
            ("/docker/a", "/cpu,cpuacct", "cgroup cgroup rw,cpu,cpuacct"),
            ("/", "/unified", "cgroup2 cgroup2 rw"),
        ],
        version_1("cpu,cpuacct", "300000") | version_1("set", "100000"),
    ),
}


@pytest.mark.parametrize("tags", ["", "shared:4 master:1 "])
@pytest.mark.parametrize(("membership", "mounts", "files"), MOUNTS.values(), ids=MOUNTS)
def test_a_quota_is_found_wherever_it_is_mounted(membership, mounts, files, tags, tmp_path):
    lines = [f"36 27 0:32 {top} {folder} rw {tags}- {kind}" for top, folder, kind in mounts]
    files = files | {"proc/self/cgroup": membership, "proc/self/mountinfo": "\n".join(lines)}
    assert cores_under(tmp_path, files) == 3


def test_a_quota_limits_the_team(set_threads, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(runtime, "_container_cores", lambda: 1)
        set_threads(None)
    assert (pynet.get_num_threads(), team_size()) == (1, 1)


@pytest.mark.parametrize(
    ("count", "error"), [(0, ValueError), (1025, ValueError), (2.5, ValueError)]
)
def test_a_bad_count_of_threads_changes_nothing(count, error):
    before = pynet.get_num_threads()
    with pytest.raises(error):
        pynet.set_num_threads(count)
    assert pynet.get_num_threads() == before


@pytest.mark.parametrize("name", _core.INSTRUCTION_SETS)
def test_show_config_names_the_chosen_instruction_set(name):
    output = run_apart(pynet.show_config, PYNET_ISA=name.upper(), OMP_NUM_THREADS="1")
    assert f"instruction set: {name} (" in output
    assert "threads:         1 (" in output


def test_an_unknown_instruction_set_is_an_error_that_lists_the_known(monkeypatch):
    monkeypatch.setenv("PYNET_ISA", "mmx")
    with pytest.raises(ValueError, match=f"'mmx'.*{', '.join(_core.INSTRUCTION_SETS)}"):
        runtime._choose_isa()
