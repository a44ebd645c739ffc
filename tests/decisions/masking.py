"""Functions that drop the entries of `w` which are zero. They take `w` and data of the same shape."""

import numpy as np
from numba.typed import List


def by_a_mask(w, x):
    kept = w != 0
    return (w[kept] * x[kept]).sum()


def by_two_masks(w, x):
    return np.dot(w[w != 0], x[w != 0])


def by_nonzero(w, x):
    total = 0.0
    for i in np.nonzero(w)[0]:
        total += w[i] * x[i]
    return total


def by_flatnonzero(w, x):
    places = np.flatnonzero(w)
    return np.sum(w[places] * x[places])


def by_where(w, x):
    (places,) = np.where(np.abs(w) > 0)
    return np.sum(w[places] * x[places])


def by_a_list(w, x):
    terms = [w[i] * x[i] for i in range(w.size) if w[i] != 0]
    return sum(terms)


def by_a_typed_list(w, x):
    places = List.empty_list(np.int64)
    for i in range(w.size):
        if w[i] != 0:
            places.append(i)
    total = 0.0
    for i in places:
        total += w[i] * x[i]
    return total


def by_an_index_array(w, x):
    places, count = np.empty(w.size, np.int64), 0
    for i in range(w.size):
        if w[i] != 0:
            places[count] = i
            count += 1
    total = 0.0
    for k in range(count):
        total += w[places[k]] * x[places[k]]
    return total


def by_an_assignment(w, x):
    terms = np.zeros(w.size)
    kept = w != 0
    terms[kept] = w[kept] * x[kept]
    return terms.sum()


def sparse_product(a, x):
    """The sum of the squares of `a @ x`, in compressed rows."""
    data, columns = np.empty(np.count_nonzero(a)), np.empty(a.size, np.int64)
    starts, count = np.zeros(len(a) + 1, np.int64), 0
    for i in range(len(a)):
        for j in range(x.size):
            if a[i, j] != 0:
                data[count], columns[count] = a[i, j], j
                count += 1
        starts[i + 1] = count
    total = 0.0
    for i in range(len(a)):
        row = 0.0
        for k in range(starts[i], starts[i + 1]):
            row += data[k] * x[columns[k]]
        total += row * row
    return total


def logarithms(w, x):
    return np.log(w[w != 0]).sum()


def entropy(w, x):
    kept = w[w != 0]
    return -(kept * np.log(kept)).sum()


def mean(w, x):
    total, count = 0.0, 0
    for entry in w:
        if entry != 0:
            total += entry
            count += 1
    return total / max(count, 1)


def positives(w, x):
    return w[w > 0].sum()


def roots(w, x):
    return np.sqrt(w[w != 0]).sum()


def sinc(w, x):
    out = np.ones(w.size)
    kept = w != 0
    out[kept] = np.sin(w[kept]) / w[kept]
    return out.sum()


def exprel(w, x):
    out = np.empty(w.size)
    out[w == 0] = 1
    out[w != 0] = np.expm1(w[w != 0]) / w[w != 0]
    return out.sum()


def rotated(w, x):
    """A component of `x` after Rodrigues' rotation by `w`."""
    angle = np.linalg.norm(w)
    if angle == 0:
        return x[0]
    a, b, c = w / angle
    cross = np.array([[0, -c, b], [c, 0, -a], [-b, a, 0]])
    return ((np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * (cross @ cross)) @ x)[0]
