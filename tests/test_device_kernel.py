"""The kernel itself: what it compiles to, how often it is launched, and what memory it touches."""

import re
import struct

import numpy as np
import pyarrow as pa
import pytest
import torch
import triton
import triton.language as tl
from device_tables import compare, make_table, read_all, shop_rows, with_nulls
from torch.utils._python_dispatch import TorchDispatchMode
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.interpreter import interpreter_builder
from triton.runtime.jit import JITFunction, create_function_from_signature, mangle_type

import headrace
from headrace import _native
from headrace._device import launch, records
from headrace._device.kernels.tiles import decode_tiles

HASH = {"op": "hash", "buckets": 1009}
JOB = {
    "shuffle_seed": 1,
    "sample": {"rate": 0.9},
    "labels": [{"columns": ["click"]}],
    "dense": [{"columns": ["price"], "ops": [{"op": "log1p"}]}],
    "sparse": [
        {"columns": ["item"], "ops": [{"op": "map_id", "map": {"a": 1}, "default": 0}]},
        {
            "columns": ["history"],
            "ops": [{"op": "last", "n": 2}, {"op": "cross", "with": ["item"]}],
        },
        {"columns": ["basket"], "ops": [{"op": "weights", "from": "dwell"}, HASH]},
    ],
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    with make_table(tmp_path_factory.mktemp("kernel"), shop_rows(1, 200)) as project:
        yield project


def launches_of(source, job):
    """The grid and the arguments of each launch that a loader asks for. None is carried out."""
    calls = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(launch, "launch", lambda grid, *arguments: calls.append((grid, arguments)))
        read_all(source, job, device="cpu")
    return calls


def test_the_records_are_those_that_the_host_writes():
    ours = {name: list(getattr(records, name)._fields) for name in _native.HANDOVER_RECORDS}
    assert ours == {name: list(fields) for name, fields in _native.HANDOVER_RECORDS.items()}


@pytest.mark.parametrize("capability", [80, 90], ids=["sm_80", "sm_90"])
def test_the_compiled_kernel_rounds_as_a_cpu_does(project, capability):
    """The interpreter computes with NumPy, so only the PTX can show these."""
    _, arguments = launches_of(project.config, JOB)[-1]
    types = [mangle_type(each) if torch.is_tensor(each) else "i64" for each in arguments]
    aligned = {(at,): [["tt.divisibility", 16]] for at, kind in enumerate(types) if "*" in kind}
    signature = dict(zip(decode_tiles.arg_names, types, strict=True))
    source = ASTSource(decode_tiles, signature, attrs=aligned)
    compiled = triton.compile(source, GPUTarget("cuda", capability, 32), launch.OPTIONS)
    ptx = compiled.asm["ptx"]
    assert compiled.asm["cubin"].startswith(b"\x7fELF")
    assert f".target sm_{capability}" in ptx

    # Without `.rn` the assembler may still fuse. Nothing approximates or flushes to zero.
    exact = r"(add|sub|mul|div)\.rn\.f64|cvt\.rn\.f(32|64)\.\w+|cvt\.f64\.f32"
    chooses = r"(setp\.\w+|selp|mov|neg|abs|(ld|st)\.[\w.]+)\.f(32|64)"
    used = set(re.findall(r"^\s*(?:@\S+\s+)?([a-z][\w.]*\.f(?:16|32|64)\S*)", ptx, re.MULTILINE))
    assert {"mul.rn.f64", "add.rn.f64", "div.rn.f64", "cvt.rn.f32.s64", "cvt.rn.f32.u64"} <= used
    assert [each for each in used if not re.fullmatch(f"{exact}|{chooses}", each)] == []

    # Triton makes float32 of a literal wherever it can.
    for constant in (np.log(2), 52 * np.log(2), np.log2(np.e), 2 / 3, 2 / 17, 1 / 13, 2.0**-1022):
        bits = struct.pack(">d", constant).hex().upper()
        assert re.search(f"0d({bits}|{int(bits[0], 16) | 8:X}{bits[1:]})", ptx), constant


def test_no_job_or_size_makes_triton_compile_again(project):
    backend = make_backend(GPUTarget("cuda", 90, 32))
    bind = create_function_from_signature(decode_tiles.signature, decode_tiles.params, backend)
    jobs = [JOB, JOB | {"batch_size": 16}, {"batch_size": 1, "end": 1, "dense": JOB["dense"]}]
    jobs.append({"id_type": "int32", "sparse": [{"columns": ["item"], "ops": [HASH]}]})
    calls = [arguments for job in jobs for _, arguments in launches_of(project.config, job)]
    calls.append((*calls[0][:-1], 2**40))
    assert len({str(bind(*arguments)[1]) for arguments in calls}) == 1


class Operations(TorchDispatchMode):
    """Records the names of PyTorch's operations."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.names.append(operation.overloadpacket.__name__)
        return operation(*args, **(kwargs or {}))


def test_a_block_of_39_features_takes_one_copy_and_one_launch(tmp_path, device, monkeypatch):
    random, rows = np.random.default_rng(2), 65_536
    words = pa.array([f"{n:08x}" for n in random.integers(0, 2**32, 5000)])
    columns = {f"I{n}": with_nulls(random, random.integers(0, 999, rows)) for n in range(13)}
    for n in range(26):
        columns[f"C{n}"] = words.take(with_nulls(random, random.integers(0, 190 * n + 3, rows)))
    job = {
        "filter": "I0 IS DISTINCT FROM 7",
        "shuffle_seed": 1,
        "dense": [{"columns": ["I*"], "ops": [{"op": "fill_null", "value": 0}, {"op": "log1p"}]}],
        "sparse": [{"columns": ["C*"], "ops": [HASH]}],
    }
    project, grids = make_table(tmp_path, pa.table(columns)), []
    with headrace.Loader(project.config, job, device=device) as loader:
        # The interpreter would take minutes over so many rows, and other tests check its results.
        monkeypatch.setattr(launch, "launch", lambda grid, *_: grids.append(grid))
        with Operations() as operations:
            assert len(list(loader)) == 8
        assert len(loader.stats()["on_device"]) == 39
    launch_nothing = {"empty", "view", "slice", "unsafe_split_with_sizes", "record_stream"}
    launch_nothing |= {"detach", "lift_fresh"}
    assert [name for name in operations.names if name not in launch_nothing] == ["_to_copy"]
    assert grids == [(64, 39, 1)]


@pytest.fixture
def run_watched(monkeypatch):
    """Interprets a launch. Fails at a load or store that is outside the tensors, before it is made."""
    readable, writable = [], []

    def watch(name, mask_at, allowed):
        real = getattr(interpreter_builder, name)

        def watched(*arguments):
            pointers = arguments[0]
            size = pointers.get_element_ty().primitive_bitwidth // 8
            mask = np.broadcast_to(arguments[mask_at].data != 0, pointers.data.shape)
            places = pointers.data[mask]
            is_inside = np.zeros(places.shape, bool)
            for start, end in allowed:
                is_inside |= (places >= start) & (places <= end - size) & (places % size == 0)
            assert is_inside.all(), f"{name} outside the tensors"
            return real(*arguments)

        monkeypatch.setattr(interpreter_builder, name, watched)

    watch("create_masked_load", 1, readable)
    watch("create_masked_store", 2, writable)

    def run(grid, arguments):
        tensors = [each for each in arguments if torch.is_tensor(each) and each.numel()]
        extents = [(each.data_ptr(), each.data_ptr() + each.nbytes) for each in tensors]
        readable[:], writable[:] = extents[:3], extents[3:]
        launch.launch(grid, *arguments)

    return run


def test_the_watch_sees_a_load_or_store_that_strays(project, run_watched):
    grid, arguments = launches_of(project.config, JOB)[-1]
    for index, name in [(0, "load"), (9, "store")]:
        shortened = list(arguments)
        shortened[index] = arguments[index][:30]
        with pytest.raises(Exception, match=f"{name} outside the tensors"):
            run_watched(grid, shortened)


@pytest.mark.parametrize("seed", range(4))
def test_no_damage_makes_the_kernel_leave_its_buffers(project, run_watched, seed):
    grid, (whole, *others) = launches_of(project.config, JOB)[-1]
    random, whole = np.random.default_rng(seed), whole.numpy()
    header = whole[: len(records.Header)].tolist()
    is_table = np.zeros(len(whole), bool)
    is_table[: len(header)] = True
    for name, rows in [
        ("Step", "steps"),
        ("Tile", "tiles"),
        ("Feature", "features"),
        ("Input", "inputs"),
    ]:
        first = header[getattr(records.Header, f"{rows}_at")] // 8
        is_table[first:][: header[getattr(records.Header, rows)] * len(getattr(records, name))] = (
            True
        )

    # First the pages alone, so that every array is still reached, and then the tables too.
    for share_of_tables in (0, 0.03, 0.1, 0.3):
        extremes = [-1, 0, 1, 2, 3, 65, 2**31, 2**32 - 1, 2**40, 2**63 - 1, -(2**63)]
        damage = [
            random.choice(extremes, len(whole)),
            whole + random.integers(-300, 300, len(whole)),
            whole ^ (1 << random.integers(0, 63, len(whole))),
            random.integers(-(2**63), 2**63, len(whole)),
        ][seed]
        is_damaged = random.random(len(whole)) < np.where(is_table, share_of_tables, 0.3)
        is_damaged[records.Header.format] = False
        run_watched(grid, (torch.from_numpy(np.where(is_damaged, damage, whole)), *others))


@triton.jit
def add_up(numbers):
    tl.store(numbers, tl.sum(tl.load(numbers + tl.arange(0, 32)), 0))


def test_interpreting_leaves_triton_as_it_was(project):
    def state():
        parts = (tl, tl.core, tl.math, tl.tensor, tl.dtype, JITFunction)
        return [{k: v for k, v in vars(part).items() if callable(v)} for part in parts]

    before = state()
    compare(project.config, {"dense": JOB["dense"]}, "cpu")
    assert state() == before
    with triton.knobs.compilation.scope():
        triton.knobs.compilation.always_compile = True
        compiled = triton.compile(ASTSource(add_up, {"numbers": "*i32"}), GPUTarget("cuda", 80, 32))
    assert "st.global" in compiled.asm["ptx"]
