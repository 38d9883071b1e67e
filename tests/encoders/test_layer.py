"""An encoder behaves like any other torch layer."""

import copy
import pickle
import sys

import onnxruntime
import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.func import functional_call
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import lasc_torch as lt
from tests.helpers import ENCODERS, PYRAMID, TORCHRUN, blobs, close, fitted, python

GRID = blobs(3 * 20, 8, seed=7).view(3, 4, 5, 8).permute(0, 3, 1, 2).contiguous()
COMPILABLE = [name for name in ENCODERS if name != "sparse_coding"]


def _gradcheck(encoder):
    encoder = encoder.double()
    names, tensors = zip(*encoder.named_parameters(), strict=True)

    def encode(x, weights, *parameters):
        return functional_call(encoder, dict(zip(names, parameters, strict=True)), (x, None, None, weights))

    inputs = GRID[:2].double().requires_grad_(), torch.rand(2, 20).double().add(0.5).requires_grad_()
    return torch.autograd.gradcheck(encode, (*inputs, *tensors), fast_mode=True)


@pytest.mark.parametrize("proximity", ["center", "likelihood", "residual", "mixture"])
@pytest.mark.parametrize("weighting", ["posterior", "ridge"])
@pytest.mark.parametrize("shortlist", [None, 4])
def test_lasc_gradients(proximity, weighting, shortlist):
    settings = {"proximity": proximity, "weighting": weighting, "shortlist": shortlist}
    assert _gradcheck(
        fitted("mixture" if proximity == "mixture" else "lasc").with_settings(
            trainable=True, pyramid=((1, 1), (2, 1)), **settings
        )
    )


@pytest.mark.parametrize("name", ["vlad", "netvlad", "llc", "super_vector", "sparse_coding", "fisher"])
def test_rival_gradients(name):
    assert _gradcheck(fitted(name, trainable=True, power=1.0))


@pytest.mark.parametrize("name", ENCODERS)
def test_gradients_are_finite_at_zero(name):
    encoder = fitted(name, trainable=True, power=0.5, pyramid=PYRAMID)
    values = torch.cat([blobs(1, 8), torch.zeros(40, 8)]).requires_grad_()
    encoder(lt.Bags(values, [0, 0, 1, 41], torch.rand(41, 2))).sum().backward()
    assert all(t.grad.isfinite().all() for t in (values, *encoder.parameters()))


@pytest.mark.parametrize("trainable", [False, True])
def test_an_optimiser_moves_only_a_trainable_dictionary(trainable):
    encoder = fitted("lasc", trainable=trainable)
    net, before = nn.Sequential(encoder, nn.Linear(30, 2)), copy.deepcopy(encoder.state_dict())
    optimiser = torch.optim.Adam(net.parameters(), 1.0)
    for _ in range(10):
        net(GRID).square().sum().backward()
        optimiser.step()
    moved = {name for name, t in encoder.state_dict().items() if not torch.equal(t, before[name])}
    assert moved == {f"dictionary.{name}" for name in ("centers", "bases", "log_variances") if trainable}
    assert (encoder.dictionary.variances > 0).all()


def test_the_backward_pass_keeps_nothing_larger_than_its_inputs():
    encoder, x = lt.LASC(64, 4, 32, trainable=True).fit(blobs(900, 64)), blobs(512, 64)[None].requires_grad_()
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
        encoder(x)
    assert max(sizes) == x.numel()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "compiler", "power"),
    [
        ("lasc", "inductor", 0.5),
        ("lasc", "aot_eager", 1.0),
        *((name, "aot_eager", 0.5) for name in COMPILABLE),
    ],
)
def test_compiles_whole_and_once_for_all_batch_sizes(name, compiler, power, device):
    torch.compiler.reset()
    encoder = fitted(name, trainable=True, pyramid=((1, 1), (2, 2)), power=power).to(device)
    compiled = torch.compile(encoder, fullgraph=True, backend=compiler)
    for i, batch in enumerate((3, 6, 11)):
        x = (
            blobs(batch * 20, 8)
            .view(batch, 4, 5, 8)
            .permute(0, 3, 1, 2)
            .contiguous()
            .to(device)
            .requires_grad_()
        )
        torch._dynamo.mark_dynamic(x, 0)
        with torch.compiler.set_stance("fail_on_recompile" if i else "default"):
            codes = compiled(x)
        close(codes, encoder(x))
        close(*(torch.autograd.grad(c[:, ::3].sum(), x)[0] for c in (codes, encoder(x))), 1e-3)


@pytest.mark.slow
def test_compiles_masked_tokens():
    torch.compiler.reset()
    encoder, tokens, mask = fitted("lasc"), GRID.flatten(2).mT, torch.rand(3, 20) < 0.5
    compiled = torch.compile(encoder, fullgraph=True, dynamic=True, backend="aot_eager")
    close(compiled(tokens, mask=mask), encoder(tokens, mask=mask))


@pytest.mark.parametrize("name", ENCODERS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_changes_nothing(name, dtype, device):
    encoder, x = fitted(name, trainable=True).to(device), GRID.to(device, dtype).requires_grad_()
    with torch.autocast(device.type, dtype):
        codes = encoder(x)
    assert torch.equal(codes, encoder(x.float()))
    assert torch.autograd.grad(codes.sum(), x)[0].dtype == dtype


@pytest.mark.parametrize("name", ENCODERS)
def test_copies_and_casts(name):
    encoder = fitted(name)
    codes = encoder(GRID)
    with torch.device("meta"):
        blank = ENCODERS[name](8)
    blank.to_empty(device="cpu").load_state_dict(encoder.state_dict())
    for twin in (blank, copy.deepcopy(encoder), pickle.loads(pickle.dumps(encoder))):
        assert torch.equal(twin(GRID), codes)
    assert encoder.double()(GRID).dtype == torch.float64
    close(encoder(GRID), codes, 1e-3)
    assert encoder.half()(GRID).dtype == torch.float32
    encoder.load_state_dict(ENCODERS[name](8).state_dict())
    assert not encoder.is_fitted


def test_state_dict_keys():
    dictionary = {"dictionary.centers", "dictionary.bases", "dictionary.log_variances"}
    assert set(lt.LASC(8).state_dict()) == {"_extra_state", "fitted", "log_sigma", "log_beta", *dictionary}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "power"),
    [
        ("lasc", 1.0),
        *((name, 0.5) for name in ("lasc", "likelihood", "residual", "fisher", "netvlad", "vlad")),
    ],
)
def test_export_and_onnx_with_a_dynamic_batch(name, power, tmp_path):
    encoder = fitted(name, pyramid=PYRAMID, power=power).eval()
    other = torch.cat([GRID, GRID[:2] * 0.9])
    program = torch.export.export(encoder, (GRID,), dynamic_shapes=({0: torch.export.Dim("batch")},))
    close(program.module()(other), encoder(other))
    torch.onnx.export(program, f=tmp_path / "layer.onnx", verbose=False)
    session = onnxruntime.InferenceSession(tmp_path / "layer.onnx")
    close(session.run(None, {"x": other.numpy()})[0], encoder(other))


@pytest.mark.parametrize("name", ["lasc", "likelihood", "residual", "vlad", "netvlad", "fisher"])
def test_on_cuda_nothing_stays_on_the_host_or_waits_for_it(name):
    with FakeTensorMode():
        with torch.device("cuda"):
            encoder, x = ENCODERS[name](8, pyramid=PYRAMID), torch.empty(3, 8, 4, 5)
        encoder._known_fitted = True
        codes = encoder(x, mask=x.select(1, 0) > 0)
    assert (codes.device.type, codes.shape) == ("cuda", (3, encoder.out_features))


class _Ops(TorchDispatchMode):
    """Lists the ops that compute or copy, and refuses any that touches a tensor on the host."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        assert all(tensor.is_meta for tensor in tensors), f"{op} reads from the host"
        if not op.is_view:
            self.names.append(str(op))
        return op(*args, **kwargs or {})


def _ops_of_a_training_step(encoder, x, **more):
    """Meta tensors have no numbers, so anything that would wait for them raises."""
    encoder = encoder.to("meta")
    x = x.to("meta").requires_grad_()
    with _Ops() as ops:
        encoder(x, **more).sum().backward()
    assert all(tensor.grad is not None for tensor in (x, *encoder.parameters()))
    return ops.names


@pytest.mark.parametrize("name", COMPILABLE)
def test_a_training_step_has_nothing_that_would_break_a_cuda_graph(name):
    per_pixel = torch.ones(3, 4, 5, device="meta")
    encoder = fitted(name, trainable=True, pyramid=PYRAMID, power=0.5)
    _ops_of_a_training_step(encoder, GRID, mask=per_pixel > 0, weights=per_pixel)


def test_a_training_step_of_lasc_is_few_ops():
    assert len(_ops_of_a_training_step(fitted("lasc", trainable=True), GRID)) <= 115


DDP = """
import os, torch, torch.distributed.nn
from tests.helpers import blobs, close, fitted
torch.distributed.init_process_group("gloo")
x, alone = blobs(80, 8).view(4, 20, 8), fitted("lasc", trainable=True)
alone(x)[:, 0].mean().backward()
shared = torch.nn.parallel.DistributedDataParallel(fitted("lasc", trainable=True))
for _ in range(2):
    shared.zero_grad()
    shared(x[int(os.environ["RANK"])::2])[:, 0].mean().backward()
for ours, expected in zip(shared.parameters(), alone.parameters(), strict=True):
    close(ours.grad, expected.grad, 1e-5)
del shared  # so that the group's threads end before the interpreter does
torch.distributed.destroy_process_group()
print("agreed")
"""


@pytest.mark.slow
def test_two_processes_give_one_process_s_gradients():
    assert python(*TORCHRUN, "--no-python", sys.executable, "-c", DDP).count("agreed") == 2
