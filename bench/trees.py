"""What parameter trees cost: compile time by size, the time of a call, and the check for aliases."""

import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit
from numba.typed import List

import irad


def flat(count: int) -> Any:
    return {f"w{n}": np.ones(8) for n in range(count)}


def nested(count: int) -> Any:
    return {f"block{n}": {f"w{n}": np.ones((2, 4)), f"b{n}": np.ones(4)} for n in range(count // 2)}


def layers(count: int) -> Any:
    return [{"w": np.ones((2, 4)), "b": np.ones(4)} for _ in range(count // 2)]


def all_leaves(p: Any) -> float:
    total = 0.0
    for leaf in irad.leaves(p):
        for value in leaf:
            total += value * value
    return total


def few_keys(p: Any) -> Any:
    return p["w1"][0] * p["w7"][1]


def every_key(p: Any) -> float:
    total = 0.0
    for key in p:
        total += p[key][0] ** 2
    return total


def every_layer(p: Any) -> float:
    total = 0.0
    for layer in p:
        total += layer["w"][0, 1] * layer["b"][0]
    return total


def compile_seconds(function: Callable[..., Any], tree: Any) -> float:
    start = time.process_time()
    irad.grad(njit(function))(tree)
    return time.process_time() - start


def call_microseconds(function: Callable[..., Any], *args: Any, repeats: int = 1000) -> float:
    function(*args)
    timer = timeit.Timer(lambda: function(*args), timer=time.process_time)
    return min(timer.repeat(7, repeats)) / repeats * 1e6


def report_compile_times() -> None:
    compile_seconds(all_leaves, flat(1))  # the first of a process also loads irad's runtime
    cases = [(all_leaves, flat), (few_keys, flat), (every_key, flat), (all_leaves, nested), (every_layer, layers)]
    for function, make in cases:
        seconds = [compile_seconds(function, make(count)) for count in (10, 100, 1000)]
        figures = ", ".join(f"{each:.1f}" for each in seconds)
        print(f"{function.__name__}, {make.__name__}: 10, 100 and 1,000 arrays compile in {figures} s", flush=True)


def report_calls() -> None:
    @njit
    def of_tree(p: Any) -> Any:
        first, second = p["layers"][0], p["layers"][1]
        return first["w"][0, 0] * first["b"][0] + second["w"][0, 0] * second["b"][0] * p["gain"]

    @njit
    def of_arrays(w0: Any, b0: Any, w1: Any, b1: Any, gain: float) -> Any:
        return w0[0, 0] * b0[0] + w1[0, 0] * b1[0] * gain

    tree = {"layers": layers(4), "gain": 2.0}
    arrays = [array for layer in tree["layers"] for array in layer.values()]
    with_tree = call_microseconds(irad.grad(of_tree), tree)
    without = call_microseconds(irad.grad(of_arrays, wrt=(0, 1, 2, 3, 4)), *arrays, 2.0)
    print(f"a gradient in a nested dict: {with_tree:.1f} us, in its leaves as arguments: {without:.1f} us")
    for count in (10, 100, 1000):
        each = call_microseconds(irad.grad(_FEW_KEYS), flat(count), repeats=20) / count
        print(f"a gradient in a dict of {count} arrays: {each:.2f} us an array", flush=True)


def report_alias_check() -> None:
    @njit
    def write_all(arrays: Any, k: float) -> float:
        for array in arrays:
            array[0] = k
        return k

    for count in (100, 1000, 10_000):
        arrays = List([np.ones(2) for _ in range(count)])
        each = call_microseconds(irad.grad(write_all, wrt="k"), arrays, 2.0, repeats=5) / count
        print(f"a written list of {count} arrays: {each:.2f} us an array", flush=True)


_FEW_KEYS = njit(few_keys)

if __name__ == "__main__":
    report_compile_times()
    report_calls()
    report_alias_check()
