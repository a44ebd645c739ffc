"""Lists, typed lists and typed dicts: inside a function, and as its arguments and results."""

import heapq
import math

import numpy as np
import pytest
from numba import float64, int64, njit
from numba.typed import Dict, List
from support import close, leaks, matches_differences, refused, vector

import irad
from irad import Active, Duplicated, Reverse, autodiff, grad

long = pytest.mark.long


def list_grows_and_shrinks(x):
    items = [x[0]]
    for i in range(1, 60):
        items.append(math.sin(items[-1]) * x[i % 9] + items[i // 2] / 3)
    s = items.pop(0) * items.pop()
    items.insert(3, s * x[2])
    del items[5:20]
    while len(items) > 4:
        s = math.sin(s) + items.pop() * items[1]
    return s, items


def list_methods(x):
    items = list(x * x)
    items.extend([x[0] * x[1], 2.0])
    items.reverse()
    other = items[::2] + items[1:3] * 2
    items[1:3] = other[:4]
    items.sort()
    other.clear()
    other.append(max(items) * min(items))
    return items, other, sorted(items, reverse=True)[1], sum(items)


def list_of_arrays(x):
    states = [x]
    for _ in range(12):
        states.append(np.sin(states[-1]) * states[len(states) // 2])
        states[0] = states[-1] + x
    states.pop(3)
    return states[0], states[3]


def list_of_tuples(x):
    pairs = [(i, v * v) for i, v in enumerate(x)]
    pairs[2] = pairs[5]
    pairs.pop(0)
    return sum([k * v * x[k] for k, v in pairs])


def typed_list_grows_and_shrinks(x):
    items = List.empty_list(float64)
    for i in range(70):
        items.append(x[i % 9] * (math.sin(items[i // 2]) + 1 if i else 1.0))
    del items[3]
    del items[50:10:-3]
    del items[2:9:2]
    del items[20:24]
    s = items.pop(1) * items.pop()
    while len(items) > 6:
        s = math.sin(s) + items.pop(2) * items[-1]
    items.append(s * items[0])
    return items


def typed_list_empty_slices(x):
    items = List(x * x)
    del items[5:2]
    del items[2:5:-1]
    del items[20:]
    del items[-30::-1]
    del items[::-4]
    return items


def typed_list_methods(x):
    items = List(x * x)
    items.insert(2, x[0] * x[1])
    items.extend(items[1:4])
    items.reverse()
    other = items.copy()
    other.sort()
    items[1:4] = other[:2]
    items.remove(items[5])
    last = other[-1]
    other.clear()
    other.append(last * x[3])
    return items, other


def typed_list_of_arrays(x):
    kept = List([x * x])
    for i in range(10):
        kept.append(np.sin(kept[i]) * x)
        kept[i][0] *= x[1]
    del kept[2]
    kept[1] = kept[4] * kept.pop(0)
    return kept[1] * kept[2]


def nested_typed_lists(x):
    rows = List()
    for i in range(5):
        rows.append(List(x[: i + 1] ** 2))
        rows[i // 2].append(rows[i][0] * x[i])
    return rows[1][2] * rows[4][3] + rows[0][1]


def heap(x):
    items = [x[0] * x[1]]
    for v in x:
        heapq.heappush(items, v * v)
    return heapq.heappop(items) + 2 * heapq.heappop(items) * heapq.heapreplace(items, x[3])


def dict_grows_past_deletions(x):
    bins = Dict.empty(int64, float64)
    for i in range(90):
        bins[i % 37] = bins.get(i % 37, 1.0) * x[i % 9] + bins.get(i % 5, 0.5)
        if i % 4 == 3 and (i * 7) % 37 in bins:
            bins[100 + i] = math.sin(bins.pop((i * 7) % 37))
    s = bins.popitem()[1] * bins.popitem()[1]
    for key, value in bins.items():
        s += math.sin(key + value)
    return s


def dict_methods(x):
    names = {"a": x[0] * x[1], "b": x[2]}
    names.setdefault("c", names["a"] * names["b"])
    other = names.copy()
    del names["a"]
    names.update(other)
    other.clear()
    other["d"] = names["c"] ** 2
    return list(names.values()), other["d"]


def dict_with_float_keys(x):
    table = {x[0]: 1.0}
    for i in range(1, 9):
        table[x[i] * x[0]] = x[i]
    s = 0.0
    for key in table:
        s += key**2 * table[key]
    return s


def dict_of_arrays(x):
    table = {0: x * x}
    for i in range(1, 12):
        table[i % 7] = np.sin(table[(i - 1) % 7]) * x
    del table[2]
    return table[4] * table.pop(3)


@pytest.mark.parametrize(
    "function",
    [
        list_grows_and_shrinks,
        typed_list_grows_and_shrinks,
        dict_grows_past_deletions,
        *(
            pytest.param(function, marks=long)
            for function in (
                list_methods,
                list_of_arrays,
                list_of_tuples,
                typed_list_empty_slices,
                typed_list_methods,
                typed_list_of_arrays,
                nested_typed_lists,
                heap,
                dict_methods,
                dict_with_float_keys,
                dict_of_arrays,
            )
        ),
    ],
)
def test_inside_a_function(function):
    matches_differences(function, vector())


def test_a_set_of_floats_as_input_or_result_is_refused():
    with refused("`s` holds reflected set", "as numbers or arrays"):
        grad(lambda s: s.pop() * 2)({1.0})
    with refused("the result holds", "set"):
        autodiff(Reverse, lambda x: {x}, Active(1.0))


@long
def test_a_set_of_active_floats_is_right_or_refused():
    def distinct_squares(x):
        s = 0.0
        for v in set(x):
            s += v * v
        return s

    x = vector(40)
    try:
        gradient = grad(distinct_squares)(x)
    except irad.IradError as error:
        assert "set(x)" in str(error)
    else:
        close(gradient, 2 * x)


@njit
def first_by_last(items):
    return items[0] * items[-1] ** 2


@pytest.mark.parametrize("kind", [list, List])
def test_list_of_floats_as_input(kind):
    gradient = grad(first_by_last)(kind([2.0, 7.0, 3.0]))
    assert isinstance(gradient, kind)
    close(list(gradient), [9, 0, 12])


@long
def test_typed_list_of_arrays_as_input():
    parts = List([np.array([2.0]), np.array([3.0, 4.0])])
    f = grad(lambda parts: parts[0][0] * parts[1][1] ** 2)
    gradient = f(parts)
    close(gradient[0], [16])
    close(gradient[1], [0, 16])
    assert leaks(lambda: f(parts)) == 0


@long
def test_one_array_twice_in_a_list_gets_separate_derivatives():
    x = np.array([3.0])
    close(list(grad(lambda parts: parts[0][0] * parts[1][0] ** 2)(List([x, x]))), [[9], [18]])


@long
def test_one_written_array_twice_in_a_list_is_refused():
    def f(parts):
        parts[0][0] *= 2.0
        return parts[1][0]

    x = np.array([3.0])
    with refused("`parts`", "alias"):
        grad(f)(List([x, x]))
    assert x[0] == 3.0


def typed_dict(**items):
    result = Dict()
    result.update(items)
    return result


@long
def test_typed_dict_as_input():
    given = typed_dict(gone=1.0, a=2.0, b=3.0)
    del given["gone"]
    assert dict(grad(lambda d: d["a"] * d["b"] ** 2)(given)) == {"a": 9.0, "b": 12.0}


@njit
def square_items(items):
    for i in range(len(items)):
        items[i] = items[i] ** 2 * items[0]


@pytest.mark.parametrize("kind", [List, pytest.param(list, marks=long)])
def test_duplicated_list(kind):
    items, shadow = kind([2.0, 3.0]), kind([1.0, 10.0])
    autodiff(Reverse, square_items, Duplicated(items, shadow))
    close(list(items), [8, 72])
    close(list(shadow), [12 + 10 * 9 * 12, 10 * 6 * 8])


@long
def test_duplicated_dict_matches_its_shadow_by_key():
    @njit
    def f(d):
        d["a"] = d["a"] * d["b"]

    shadow = typed_dict(b=10.0, a=1.0)
    autodiff(Reverse, f, Duplicated(typed_dict(a=2.0, b=3.0), shadow))
    assert dict(shadow) == {"a": 3.0, "b": 12.0}


@long
def test_returned_dict_matches_its_seed_by_key():
    f = njit(lambda x: {"a": x * x, "b": 3 * x})
    assert irad.vjp(f)(2.0)[1]({"b": 1.0, "a": 10.0}) == 43.0
    assert autodiff(Reverse, f, Active(2.0), seed={"a": 10.0, "b": 1.0}) == (43.0,)
    for seed in ({"b": 1.0, "a": 10.0}, {"a": 10.0, "c": 1.0}):
        with refused("seed", "other keys, or another order"):
            autodiff(Reverse, f, Active(2.0), seed=seed)


@njit
def log_powers(x, log):
    for _ in range(20):
        log.append(x * log[-1])
    return log[3] + log[-1]


@pytest.mark.parametrize("kind", [List, pytest.param(list, marks=long)])
def test_constant_list_as_scratch_space(kind):
    log = kind([1.0])
    close(grad(log_powers)(2.0, log), 12 + 20 * 2.0**19)
    assert list(log) == [2.0**n for n in range(21)]


@long
def test_input_list_that_grows():
    close(list(grad(log_powers, "log")(2.0, List([5.0, 1.0]))), [0, 4 + 2.0**20])


@long
def test_duplicated_list_that_changes_length_is_refused():
    with refused("shadow for `log`", "shape"):
        autodiff(Reverse, log_powers, 2.0, Duplicated(List([1.0]), List([1.0])))


@long
def test_pullback_of_a_list_that_grows():
    (value, log), pullback = irad.vjp(log_powers, out="log")(2.0, List([1.0]))
    assert (value, len(log)) == (8 + 2.0**20, 21)
    for _ in range(2):
        close(pullback((0.0, [1.0] * 21)), sum(n * 2.0 ** (n - 1) for n in range(21)))


@long
@pytest.mark.parametrize("function", [list_of_arrays, typed_list_of_arrays, dict_of_arrays])
def test_containers_are_freed(function):
    forward = irad.vjp(function)

    def run():
        result, pullback = forward(vector())
        pullback(result)

    assert leaks(run) == 0
