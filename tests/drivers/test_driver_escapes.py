"""Every way for a number to get past a driver ends in a refusal with the line, and only if the result uses it."""

import array
import concurrent.futures
import ctypes
import decimal
import fractions
import io
import json
import pickle
import struct
import threading
import time

import numpy as np
import pytest
import scipy.integrate
import scipy.ndimage
import scipy.sparse
import scipy.spatial
import scipy.special
from driven import X, cases, check, check_refused

import irad


def escapes_as_bytes(x):
    return np.frombuffer(x.tobytes()).sum()  # here


def escapes_through_the_buffer_protocol(x):
    return memoryview(x)[0]  # here


def escapes_through_an_attribute(x):
    return x.data[0]  # here


def escapes_by_address(x):
    return ctypes.c_double.from_address(x.ctypes.data).value  # here


def escapes_as_integer_bits(x):
    return (x.view(np.int64) + 0).view(float).sum()  # here


def escapes_as_a_ratio(x):
    return float(fractions.Fraction(x[0]))  # here


def escapes_as_a_decimal(x):
    return float(decimal.Decimal(x[0]) * 2)  # here


def escapes_as_hexadecimal(x):
    return float.fromhex(x[0].hex())  # here


def escapes_by_packing(x):
    return struct.unpack("d", struct.pack("d", x[0]))[0]  # here


def escapes_by_pickling(x):
    return pickle.loads(pickle.dumps({"deep": [x[0]]}))["deep"][0]  # here


def escapes_into_a_file(x):
    file = io.BytesIO()
    np.save(file, x)  # here
    file.seek(0)
    return np.load(file).sum()


def escapes_as_text(x):
    text = f"{x[0]:.12f}"
    return float(text) * x[1]  # here


def escapes_as_a_table_of_text(x):
    file = io.StringIO()
    np.savetxt(file, x)
    file.seek(0)
    return np.loadtxt(file).sum()  # here


def escapes_as_printed_words(x):
    file = io.StringIO()
    print(*x, file=file)
    return np.array(file.getvalue().split(), float).sum()  # here


def escapes_as_json(x):
    text = json.dumps(x.tolist())
    return sum(json.loads(text))  # here


def escapes_as_source(x):
    return eval(repr(float(x[0])))  # here


def escapes_into_a_c_container(x):
    return array.array("d", [x[0]])[0]  # here


def escapes_into_a_c_container_later(x):
    numbers = array.array("d", [0.0])
    numbers[0] = x[0]  # here
    return numbers[0]


def escapes_into_a_c_number(x):
    number = ctypes.c_double()
    number.value = x[0]  # here
    return number.value


def escapes_into_a_subclass_of_float(x):
    class Length(float):
        pass

    return Length(x[0]) * 2  # here


def escapes_into_an_array_of_objects(x):
    objects = np.empty(2, object)
    objects[0], objects[1] = x[0], x[1]
    return objects @ objects  # here


def escapes_into_a_c_extension(x):
    return scipy.ndimage.fourier_gaussian(x, 1.0)[0]  # here


def escapes_into_an_output_that_held_the_same_numbers(x):
    out = np.array([float(str(each)) for each in irad.stop_gradient(x)])
    scipy.ndimage.fourier_gaussian(x, 0.0, output=out)  # here
    return out.sum()


def escapes_into_an_object_of_a_c_extension(x):
    tree = scipy.spatial.cKDTree(x[:, None])  # here
    return tree.query([0.0])[0]


def escapes_through_an_unknown_ufunc(x):
    return scipy.special.struve(1, x).sum()  # here


def escapes_through_a_callback_of_c(x):
    return scipy.integrate.quad(lambda t: t * x[1] ** 2, 0, 1)[0]  # here


def escapes_through_an_iterator_of_c(x):
    return sum(p * q for p, q in np.broadcast(x, x[0]))  # here


def escapes_through_a_special_method_that_c_calls(x):
    class Lazy:
        def __hash__(self):  # here
            self.square = x[0] ** 2
            return 1

    return next(iter({Lazy()})).square


def escapes_to_a_thread(x):
    results = []
    thread = threading.Thread(target=lambda: results.append(x[0] ** 2))
    thread.start()  # here
    thread.join()
    return results[0]


def escapes_to_a_thread_that_waits(x):
    shared, is_ready = np.zeros(6), threading.Event()

    def work():
        is_ready.wait(1)
        shared[0] = shared.sum()

    thread = threading.Thread(target=work)
    thread.start()
    shared[:] = x
    is_ready.set()  # here
    thread.join()
    return shared[0]


def escapes_through_an_address_that_was_taken_earlier(x):
    source, target = np.zeros(6), np.zeros(6)
    addresses = target.ctypes.data, source.ctypes.data
    source[:] = x
    ctypes.memmove(*addresses, 48)  # here
    return target.sum()


def escapes_through_another_view_of_its_memory(x):
    numbers = array.array("d", [0.0] * 6)
    np.frombuffer(numbers)[:] = x
    return numbers[0]  # here


def escapes_through_a_c_number_over_its_memory(x):
    shared = np.zeros(6)
    first = ctypes.c_double.from_buffer(shared)
    shared[:] = x
    return first.value  # here


SOURCE, TARGET = np.zeros(6), np.zeros(6)
ADDRESSES = ctypes.c_void_p(TARGET.ctypes.data), SOURCE.ctypes.data


def escapes_through_an_address_from_before_the_driver(x):
    SOURCE[:] = x
    ctypes.memmove(*ADDRESSES, 48)  # here
    return TARGET.sum()


def escapes_by_growing_in_place(x):
    grown = x.copy()
    grown.resize(8, refcheck=False)  # here
    return grown.sum()


def escapes_as_a_view_of_bytes(x):
    return np.frombuffer(x, np.uint8).copy().view(float).sum()  # here


def escapes_to_a_pool(x):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return sum(pool.map(np.square, x))  # here


def escapes_though_the_refusal_is_caught(x):
    try:
        return np.frombuffer(x.tobytes()).sum()  # here
    except Exception:
        return 0.0


def escapes_as_a_dropped_zero(x):
    matrix = scipy.sparse.diags_array([x - X, np.ones(5)], offsets=[0, 1]).tocsr()  # here
    return (matrix @ X).sum()


MEMO = {(0.31, 2): 0.31**2}


def escapes_through_a_stale_memo(x):
    return MEMO.get((float(x[0]), 2))  # here


def escapes_through_a_stale_array(x):
    if np.array_equal(x, X):  # here
        return float(X @ X)
    return x @ x


def escapes_through_a_special_case(x):
    p = x[0] - X[0]
    return (2.0**p - 1) / p if p else np.log(2.0)  # here


@cases(globals(), "escapes_")
def test_escape_is_refused_with_its_line(f):
    message = check_refused(f)
    assert "irad." in message or "Pass" in message or "Use" in message


def test_code_off_the_path_is_no_reason_to_refuse():
    def f(x):
        smooth = scipy.ndimage.fourier_gaussian(x, 1.0)
        print(smooth.max(), scipy.special.struve(1, x), file=io.StringIO())
        pairs = scipy.spatial.cKDTree(x[:, None]).query_pairs(0.3, output_type="ndarray")
        return np.sum((x[pairs[:, 0]] - x[pairs[:, 1]]) ** 2)

    check(f)


@pytest.mark.parametrize("starts_inside", [False, True])
def test_a_thread_that_polls_is_refused_only_if_it_can_reach_the_data(starts_inside):
    def gradient(is_shared):
        shared, flags = np.zeros(6), {"asked": False}

        def poll():
            while not flags["asked"]:
                time.sleep(0.001)
            shared[0] = shared.sum()

        def f(x):
            if starts_inside:
                thread.start()
            shared[:] = x if is_shared else 1.0
            flags["asked"] = True
            thread.join()
            return shared[0] * x[0]

        thread = threading.Thread(target=poll, daemon=True)
        if not starts_inside:
            thread.start()
        return irad.grad(irad.driver(f))(X)

    assert gradient(is_shared=False)[0] == 6
    with pytest.raises(irad.IradError, match=r"thread\.join"):
        gradient(is_shared=True)


def test_stop_gradient_is_a_way_out():
    def f(x):
        return np.frombuffer(irad.stop_gradient(x).tobytes()) @ x + irad.stop_gradient(x[0]) * x[0]

    np.testing.assert_array_equal(irad.grad(irad.driver(f))(X), X + X[0] * np.eye(6)[0])


def test_a_write_to_an_argument_under_two_names_is_refused():
    shared = X.copy()

    def reads_the_other_name(x):
        x *= 2
        return shared.sum()

    def writes_the_other_name(x):
        shared[0] = 1.0
        return x.sum()

    for f in (reads_the_other_name, writes_the_other_name):
        with pytest.raises(irad.IradError, match="shares its memory"):
            irad.grad(irad.driver(f))(shared)
