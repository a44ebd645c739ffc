import copy
import inspect
import math
import subprocess
import sys

import bridged
import numpy as np
import pytest
from bridged import accumulate, accumulate_in, diffuse, diffuse_in, two_results, two_results_in
from numba import njit
from support import refused

import irad

torch = pytest.importorskip("torch")
long = pytest.mark.long

in_place = irad.to_torch(accumulate, out="out")
time_loop = irad.to_torch(diffuse, result_shapes=lambda u, k, steps: u.shape)
pair = irad.to_torch(two_results, result_shapes=lambda x, y: x.shape)


def tensor(*shape, seed=0, dtype=torch.float64):
    return torch.rand(shape, dtype=dtype, generator=torch.Generator().manual_seed(seed)).requires_grad_()


def same(got, want, tolerance=1e-13):
    torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance)


CASES = {
    "in place": (in_place, accumulate_in, lambda: (tensor(3), tensor(3, seed=1), 1.5)),
    "time loop": (time_loop, diffuse_in, lambda: (tensor(4), tensor(), 3)),
    "two results": (pair, two_results_in, lambda: (tensor(3), tensor(3, seed=1))),
}


@pytest.mark.parametrize("case", CASES)
def test_pytorchs_own_checks(case):
    operation, reference, make = CASES[case]
    args, originals = make(), make()
    same(operation(*args), reference(torch, *args))
    assert torch.autograd.gradcheck(operation, args)
    assert set(torch.library.opcheck(*operation.as_custom_op(*args)).values()) == {"SUCCESS"}
    same(args, originals, 0)


@pytest.mark.parametrize("case", CASES)
def test_double_backward(case):
    operation, _, make = CASES[case]
    assert torch.autograd.gradgradcheck(operation, make())


@long
@pytest.mark.parametrize("case", CASES)
def test_forward_mode(case):
    operation, _, make = CASES[case]
    assert torch.autograd.gradcheck(operation, make(), check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(operation, make(), check_fwd_over_rev=True)


def test_strides_keywords_and_repeated_arguments():
    base = tensor(3, 4)
    for out, x in [(base[:, 1], base[:, 2]), (base[0, 0].expand(4), base[0]), (base[1], base[1])]:
        got, want = in_place(x=x, out=out), accumulate_in(torch, out, x)
        same(got, want)
        same(*(torch.autograd.grad((y**2).sum(), base, retain_graph=True) for y in (got, want)))


def test_retain_graph_and_freeing():
    out, x = tensor(3), tensor(3, seed=1)
    total = in_place(out, x).sum()
    first = torch.autograd.grad(total, x, retain_graph=True)
    same(torch.autograd.grad(total, x), first, 0)
    with pytest.raises(RuntimeError, match="second time"):
        total.backward()


@long
def test_eager_mode_runs_the_function_once_and_in_place():
    @njit
    def address_and_draw(x):
        return bridged.noisy(x), x.ctypes.data

    operation, x = irad.to_torch(address_and_draw), tensor(1, dtype=torch.float32)
    y, address = operation(x)
    assert address.item() == x.data_ptr()
    (slope,) = torch.autograd.grad(y, x, retain_graph=True)
    assert slope.dtype == torch.float32 and math.isclose(slope.item() * x.item(), y.item(), rel_tol=1e-6)
    with refused("draws random numbers", "np.random.seed"):
        torch.autograd.grad(y, x, create_graph=True)


@long
def test_derivatives_that_run_the_function_again_check_that_run(monkeypatch):
    table = np.full(200_000, 1.0)
    operation = irad.to_torch(njit(lambda x: table[0] * bridged.fetching(x)))
    x = torch.tensor(2.0, dtype=torch.float64, requires_grad=True)
    (slope,) = torch.autograd.grad(operation(x).add_(1), x, create_graph=True)
    assert slope == torch.autograd.grad(slope, x, retain_graph=True)[0] == 24
    assert torch.func.vmap(torch.func.grad(operation))(x.detach().expand(2)).tolist() == [24, 24]
    assert torch.func.jvp(operation, (x.detach(),), (torch.ones_like(x),))[1] == 24
    compiled = torch.compile(operation, fullgraph=True, backend="aot_eager")
    assert torch.autograd.grad(compiled(x), x)[0] == 24
    eager, traced = operation(x), compiled(x)
    table[0] = 2.0
    with refused("global array that has changed"):
        traced.backward()
    table[0] = 1.0
    monkeypatch.setattr(bridged, "GAIN", [3.0])
    with refused("gave other results"):
        torch.autograd.grad(slope, x)
    assert torch.autograd.grad(eager, x)[0] == 24


def test_vmap():
    out, xs = tensor(3), tensor(3, 5, seed=1)

    def total(operation):
        return torch.func.grad(lambda out, x: operation(out, x, 1.5).square().sum(), (0, 1))

    want = torch.func.vmap(total(lambda *args: accumulate_in(torch, *args)), (None, 1))(out, xs)
    same(torch.func.vmap(total(in_place), (None, 1))(out, xs), want)
    got = torch.func.vmap(in_place, (None, 1, None))(out, xs, 1.5)
    same(*(torch.autograd.grad(y.square().sum(), (out, xs)) for y in (got, accumulate_in(torch, out, xs.T, 1.5))))
    assert torch.func.vmap(in_place, (None, 1))(out, xs[:, :0]).shape == (0, 3)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=long)])
def test_compile(backend):
    def model(u, k, steps, operation=time_loop):
        return operation(u.sin(), k, steps=steps).square().sum()

    compiled = torch.compile(model, fullgraph=True, backend=backend)
    for size, steps in [(4, 3), (5, 2), (6, 4)]:
        u, k = tensor(size), tensor()
        got, want = compiled(u, k, steps), diffuse_in(torch, u.sin(), k, steps).square().sum()
        same(torch.autograd.grad(got, (u, k)), torch.autograd.grad(want, (u, k)))


def test_a_compiled_graph_is_not_reused_for_another_operation():
    compiled, x = torch.compile(lambda operation, x: operation(x), fullgraph=True, backend="eager"), tensor().detach()
    same(compiled(irad.to_torch(bridged.checked_root), x), x.sqrt())
    same(compiled(irad.to_torch(lambda x: x * x), x), x * x)


def test_a_subclass_of_numpys_array_in_fortran_order():
    table, x = np.asfortranarray([[0.0, 2.0], [3.0, 0.0]]).view(np.memmap), tensor()
    irad.to_torch(lambda x, table: x * table[0, 1])(x, table).backward()
    assert x.grad == 2


def test_shapes_that_are_missing_or_wrong():
    args, operation = (tensor(3), tensor(3)), copy.copy(pair)
    operation._result_shapes, operation._plans = None, pair._plans
    same(operation(*args), two_results_in(torch, *args))
    with refused("shapes of the arrays that two_results returns", "result_shapes="):
        torch.fx.experimental.proxy_tensor.make_fx(lambda x, y: operation(x, y), tracing_mode="fake")(*args)
    operation._result_shapes = lambda x, y: (3, 3)
    with refused(r"gives \(3, 3\)", r"\[1\] axes"):
        operation.as_custom_op(*args)
    operation._result_shapes = lambda x, y: ((), (4,))
    call, arguments = operation.as_custom_op(*args)
    with refused("another shape"):
        call(*arguments)


@long
def test_trees_constants_and_complex_numbers():
    weight, bias, gain, z = tensor(3), tensor(), tensor(seed=1), tensor(3, dtype=torch.complex128)
    p = {"layer": bridged.Layer(weight, bias), "gains": [np.ones(2), gain]}
    (total, size), nothing = result = irad.to_torch(bridged.mixed)(p, "scaled", z.conj())
    assert type(result[0]) is bridged.Layer and size == 3 and nothing is None
    want, inputs = bridged.mixed_in(p, z.conj()), (weight, bias, gain, z)
    for create_graph in (False, True):
        gradients = [
            torch.autograd.grad((y * (1 + 2j)).real, inputs, retain_graph=True, create_graph=create_graph)
            for y in (total, want)
        ]
        same(*gradients)


@long
def test_results_never_share_memory():
    def views(x):
        doubled = 2 * x
        return x, x[::-1], doubled, doubled

    x = tensor(3)
    results = irad.to_torch(views)(x)
    assert len({each.data_ptr() for each in (x, *results)}) == 5
    same(torch.autograd.grad(sum(results).sum(), x)[0], torch.full_like(x, 6))


@long
def test_mistakes():
    assert repr(in_place) == "irad.to_torch(accumulate, out='out')" and in_place.__name__ == "accumulate"
    assert str(inspect.signature(in_place)) == "(out, x, gain=2.0)"
    with pytest.raises(ValueError, match="negative input"):
        irad.to_torch(bridged.checked_root)(-1.0)
    with pytest.raises(TypeError, match=r"bfloat16.*Convert it"):
        in_place(tensor(3), tensor(3).bfloat16())
    with pytest.raises(TypeError, match="on meta"):
        in_place(tensor(3), tensor(3).to("meta"))
    with pytest.raises(TypeError, match="unhashable type: 'set'"):
        in_place(tensor(3), {1.0})
    with refused("returns nothing", "out="):
        irad.to_torch(accumulate)(tensor(3), tensor(3))


def test_the_frameworks_are_optional():
    script = """if True:
        import sys, irad
        assert not {"torch", "jax", "mpi4py"} & sys.modules.keys()
        sys.modules["torch"] = sys.modules["jax"] = None
        for bridge in irad.to_torch, irad.to_jax:
            try:
                bridge(lambda x: x)
            except ImportError as error:
                print(error)
    """
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "pip install torch" in printed and "pip install jax" in printed


@njit
def dense(out, weight, bias, x):
    for i in range(out.size):
        out[i] = bias[i]
        for j in range(x.size):
            out[i] += weight[i, j] * x[j]


@njit
def network(out, x, w1, b1, w2, b2):
    cubed, hidden = np.empty(2), np.empty(50)
    for n in range(len(x)):
        for i in range(2):
            cubed[i] = x[n, i] ** 3
        dense(hidden, w1, b1, cubed)
        for i in range(50):
            hidden[i] = math.tanh(hidden[i])
        dense(out[n], w2, b2, hidden)


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(2, 50), torch.nn.Linear(50, 2)
        self.loops = irad.to_torch(network, out="out")

    def forward(self, x):
        return self.loops(torch.empty_like(x), x, *self.parameters())


def test_a_network_matches_pytorch_and_trains():
    torch.manual_seed(0)
    model, x = copy.deepcopy(Network().double()), tensor(32, 2).detach()
    target, parameters = torch.stack([x.prod(1), x[:, 0] ** 2], 1), list(model.parameters())
    ours, theirs = model(x), model.second(model.first(x**3).tanh())
    same(*(torch.autograd.grad((y - target).square().mean(), parameters) for y in (ours, theirs)), 1e-14)
    optimiser, losses = torch.optim.Adam(parameters, 0.02), []
    for _ in range(150):
        optimiser.zero_grad()
        (loss := (model(x) - target).square().mean()).backward()
        optimiser.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 20
