"""Random contractions: products of rows, in loops and by `@`, and sums over samples that work in scratch arrays."""

from loop_nests import Writer
from stencil_nests import indented


class ContractionWriter(Writer):
    """Its programs see `x` and `c` as matrices of `rows` rows and `m` columns. `p`, `q` and `r` are vectors."""

    def matrix(self):
        return self.pick(["X", "X", "u", "u", "C", "u[::-1]", "X[:, ::-1]"])

    def rows_times_vector(self):
        matrix, vector = self.matrix(), self.pick(["p[j]", "p[j]", "u[0, j]", "x[j]", "p[m - 1 - j]"])
        result = self.pick(
            ["r[i] = t", "r[i] += t * a", "s += t * t", "p[i % m] = t", "u[i, 0] = t", "s = 0.5 * s + t"]
        )
        start = self.pick(["0.0", "0.0", "r[i]", "0.1 * s", "r[i - 1]"])
        body = [f"t = {start}", f"for j in range({self.pick(['m', 'm', 'k', 'i % m'])}):"]
        return ["for i in range(rows):", *indented([*body, f"    t += 0.3 * {matrix}[i, j] * {vector}", result])]

    def vector_times_rows(self):
        target = self.pick(["p[j]", "p[j]", "u[i, j]", "u[0, j]", "u[i - 1, j]", "p[j - 1]"])
        factors = self.pick([f"r[i] * {self.matrix()}[i, j]", "r[i] * p[j]", "u[i, j] * q[j]", "p[0] * X[i, j]"])
        rows = self.pick(["rows", "rows", "1, rows", "rows - 1, -1, -1"])
        return [f"for i in range({rows}):", "    for j in range(m):", f"        {target} += 0.2 * {factors}"]

    def by_operator(self):
        matrix = self.matrix()
        line = self.pick(
            [
                f"r = 0.3 * ({matrix} @ p)",
                f"p = 0.2 * (r @ {matrix})",
                f"p[:] = 0.1 * (({matrix} @ p) @ {matrix})",
                f"u[0] = 0.2 * (u[:, 0] @ {matrix})",
                f"r[1:] = 0.3 * ({matrix}[1:] @ u[0])",
                "s += p @ p + r @ u[:, -1]",
            ]
        )
        return self.pick([[line], ["for _ in range(2):", f"    {line}"]])

    def layer(self):
        """Fills `q` from `h`, for one sample."""
        weight = self.pick(["x[l + j]", "x[2 * j - l]", "X[i, j]"])
        dense = ["for l in range(m):", "    t = p[l]", "    for j in range(m):", f"        t += {weight} * h[j]"]
        dense.append(f"    q[l] = {self.term(['t', 't', 'a'], 1)}")
        triangle = [
            "for l in range(m):",
            "    q[l] = h[l] * p[l]",
            "for j in range(m):",
            "    for l in range(j + 1, m):",
        ]
        triangle.append(f"        q[l] += {weight} * h[j]")
        path = ["t = a", "for l in range(m):", f"    t = 0.5 * {self.term(['t', 'h[l]', 'p[l]'], 1)}", "    q[l] = t"]
        return self.pick([dense, triangle, path])

    def samples(self):
        entry = self.term([self.pick(["C[i, j]", "X[i, j]", "u[rows - 1 - i, j]"]), "p[j]", "a"], 1)
        largest = ["t = q[0]", "for l in range(1, m):", "    if q[l] > t:", "        t = q[l]"]
        squares = ["t = 0.0", f"for l in range({self.pick(['m', 'm', 'k', 'min(i, m)'])}):", "    t += q[l] * q[l]"]
        halving = ["t = 2 + q[0] ** 2", "while t > 1.1:", "    t *= 0.5"]
        looked_up = ["t = q[min(i, k)] * h[min(i // 2, k)]"]
        endings = [
            ["s += t"],
            ["s -= math.sin(t) / (2 + h[0] ** 2)"],
            ["s += t", "s += h[m - 1] * t"],
            ["r[i] = t", "s += t"],
        ]
        endings.append(["if C[i, 0] > 0:", "    s += math.exp(-t * t) * q[m - 1]"])
        body = ["for j in range(m):", f"    h[j] = {entry}", *self.layer()]
        body += self.pick([largest, squares, squares, halving, looked_up]) + self.pick(
            [endings[0], endings[0], *endings]
        )
        return ["h, q = np.empty(m), np.empty(m)", "for i in range(rows):", *indented(body)]

    def source(self):
        lines = ["m, s = k + 1, 0.0", "rows = x.size // m"]
        lines += ["X, C = x[: rows * m].reshape(rows, m), c[: rows * m].reshape(rows, m)"]
        lines += ["u, p, q, r = X.copy(), x[:m].copy(), c[:m].copy(), x[:rows].copy()"]
        kinds = [self.rows_times_vector, self.vector_times_rows, self.by_operator]
        has_samples = self.random.random() < 0.5
        for _ in range(self.random.randint(0, 1) if has_samples else self.random.randint(1, 3)):
            lines += self.pick(kinds)()
        if has_samples:
            lines += self.samples()
        else:
            lines += ["for i in range(rows):", "    s += r[i] * r[i] + u[i, i % m] * p[i % m]"]
        lines.append(self.pick(["return s * a", "return s / rows", "return s"]))
        return "def f(x, a, c, k):\n" + "".join(f"{line}\n" for line in indented(lines))


class ReorderedWriter(ContractionWriter):
    """Walks down columns, and repeats its products."""

    def rows_times_vector(self):
        start = self.pick(["0.0", "p[j]", "u[0, j]", "u[rows - 1, j]", "a * q[j]", "p[m - 1 - j]"])
        entry = self.pick(["X[i, j]", "u[i, j]", "u[i - 1, j]", "u[i, m - 1 - j]", "C[i, j] * X[i, j]"])
        factor = self.pick(["r[i]", "r[i]", "a", "q[j]", "u[i, 0]", "u[0, j]"])
        steps = [f"t += 0.3 * {factor} * {entry}", f"t = 0.5 * t + {entry}", f"u[i, j] += 0.3 * a * {entry}"]
        steps += [f"u[i, j] = 0.5 * {entry} + t", f"r[i] += 0.2 * t * {entry}", f"p[j] += 0.3 * {factor} * {entry}"]
        result = self.pick(["p[j] = t", "q[j] += t", "u[0, j] += t", "u[rows - 1, j] = t", "s += t * t", "r[0] = t"])
        inner = [self.pick(steps) for _ in range(self.random.randint(1, 2))]
        body = [f"t = {start}", f"for i in range({self.pick(['1, rows', 'rows - 1, 0, -1'])}):", *indented(inner)]
        return [f"for j in range({self.pick(['m', 'm', 'm - 1, -1, -1'])}):", *indented([*body, result])]

    def by_operator(self):
        matrix = self.pick(["X", "u", "u", "u[::-1]"])
        products = [
            f"p[:] = 0.1 * (({matrix} @ p) @ {matrix})",
            f"r[:] = 0.5 * r + 0.2 * ({matrix} @ p)",
            f"p[n // 3 :] += 0.05 * (X[:, n % m] @ {matrix}[:, n // 3 :])",
            f"p[: m - n // 4] += 0.05 * (u[:, n % m] @ {matrix}[:, : m - n // 4])",
            "u[n % rows] = 0.3 * (u[n // 2 % rows, : min(rows, m)] @ X[:m])",
            "u[:, n % m] = 0.05 * (u[:, (n + 7) % m] @ X)[0]",
        ]
        others = ["u[0] = 0.5 * p", "p[0] += 0.1 * u[0, 1 % m]", "u = 0.9 * u", "q[:] = p", "s += 0.1 * (p @ q)"]
        body = [self.pick(products), self.pick(products + others)]
        return ["for n in range(min(2 * m, 14)):", *indented(body)]

    def samples(self):
        return [*self.pick([self.rows_times_vector, self.by_operator])(), "s += p @ p + r @ r + q @ u[0] + u[:, 0] @ r"]
