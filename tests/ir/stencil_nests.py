"""Random simulations on grids, points and paths, with aliases, strides, swapped buffers and empty ranges."""

from loop_nests import Writer


def indented(lines, depth=1):
    return [" " * 4 * depth + line for line in lines]


class GridWriter(Writer):
    """Its programs see `x` as rows of `k + 1` entries."""

    def taps(self, array):
        shift = self.random.randint
        return [f"{array}[i + {shift(-1, 1)}, j + {shift(-1, 1)}]" for _ in range(4)]

    def interior(self, size):
        spans = [f"1, {size} - 1", f"{size} - 2, 0, -1", f"1, {size} - 1, 2", f"{size} - 1", f"2, {size} - 2"]
        return f"range({self.pick([spans[0], *spans])})"

    def sweep(self):
        source, target = self.pick([("u", "v"), ("u", "v"), ("v", "u"), ("u", "w"), ("u", "u")])
        taps = self.taps(source)
        value = self.pick([" + ".join(taps), self.term([*taps, "a", "w[i, j]"]), f"{taps[0]} * ({' - '.join(taps)})"])
        loops = [f"for i in {self.interior('rows')}:", f"for j in {self.interior('m')}:"]
        outer, inner = self.pick([loops, loops, loops[::-1]])
        return [outer, f"    {inner}", f"        {target}[i, j] {self.pick(['=', '=', '+='])} 0.3 * ({value})"]

    def steps(self):
        body = [line for _ in range(self.random.randint(1, 2)) for line in self.sweep()]
        endings = ["u, v = v, u", "u, v = v, u", "w, u, v = u, v, w", "u = v", "u[:] = v", "s += u[0, 0] * v[-1, -1]"]
        return ["for _ in range(k):", *indented([*body, self.pick(endings)])]

    def diffusion(self):
        """Nonlinear steps between swapped buffers, whose taps stay within the grid."""
        reach, shift = self.pick([1, 1, 2]), self.random.randint
        taps = [f"u[i + {shift(-1, 1)}, j + {shift(-reach, reach)}]" for _ in range(3)]
        taps += [f"u[i, j - {reach}]", f"u[i, j + {reach}]"]
        self.random.shuffle(taps)
        rows = self.pick(["range(1, rows - 1)", "range(1, rows - 1)", "range(rows - 2, 0, -1)"])
        columns = self.pick([f"range({reach}, m - {reach})", f"range(m - {reach + 1}, {reach - 1}, -1)"])
        value = f"{taps[0]} * {self.term(taps[1:3], 1)} - {taps[3]} * {taps[4]} * {self.pick(['a', 'w[i, j]'])}"
        row = [f"for j in {columns}:", f"    v[i, j] {self.pick(['=', '=', '+='])} 0.3 * ({value})"]
        row += self.pick([[], [], ["v[i, 0] = v[i, m // 2]"], ["s += u[i, 0] * a"], ["u[i, m - 1] *= 0.9"]])
        ending = self.pick(["u, v = v, u", "u, v = v, u", "w, u, v = u, v, w", "u[:] = v"])
        step = [f"for i in {rows}:", *indented(row), ending]
        return ["for _ in range(1 + rows % 3):", *indented(step), "s += (u * v).sum()"]

    def ring(self):
        """Time levels as rows of one array, which may be the same row, or as stretches of it that may overlap."""
        old, new = self.pick([("t % rows", "(t + 1) % rows"), ("t", "t + 1"), ("t % 2", "t // 2")])
        taps = [f"u[{old}, j + {shift}]" for shift in (-1, 0, 1)]
        value = self.pick([" - ".join(taps), f"{taps[0]} * {taps[2]} + a * {taps[1]}"])
        row = [f"for j in {self.interior('m')}:", f"    u[{new}, j] {self.pick(['=', '+='])} 0.4 * ({value})"]
        shift = self.pick(["m", "m - 1", "m - 2", "t"])
        stretch = ["flat = u.reshape(-1)", "for j in range(1, m - 1):"]
        stretch.append(f"    flat[j + {shift}] = 0.4 * (flat[j - 1] * flat[j] + flat[j + 1])")
        return ["for t in range(rows - 1):", *indented(self.pick([row, row, stretch])), "s += (u * v).sum()"]

    def potential(self):
        points, other = self.pick(["u", "v"]), self.pick(["j", "j", "(2 * j) % rows"])
        term = self.pick(["0.1 / (r * r)", "a * math.exp(-r)", self.term(["r", "a", f"{points}[j, 0]"])])
        update = self.pick([f"s += {term}", f"s += {term}", f"w[j, 0] += {term}", f"{points}[j, 0] -= 0.1 * {term}"])
        near = self.pick([["if r < 1.3:"], ["if r > 1.3:", "    continue", "if r > 0.7:"], ["if j != i:"]])
        extra = self.pick([[], [], ["s += 0.01 * r"], ["else:", "    s -= 0.1 * r * a"]])
        body = [
            f"r = 0.5 + ({points}[i, 0] - {points}[{other}, 0]) ** 2 + ({points}[i, -1] - {points}[j, m - 1]) ** 2",
            *near,
            f"    {update}",
            *extra,
        ]
        return [
            "for i in range(rows):",
            f"    for j in range({self.pick(['i', 'i + 1, rows', 'rows'])}):",
            *indented(body, 2),
        ]

    def paths(self):
        growth = self.pick(
            ["math.exp(0.2 * a * u[i, j])", "1 + 0.1 * math.sin(level) * u[i, j]", "1 / (2 + v[i, j] ** 2)"]
        )
        payoff = self.pick(["s += max(mean - 0.3, 0.0)", "s += level * mean", "s = 0.5 * s + level", "w[i, 0] = mean"])
        body = ["level, mean = a, 0.0", "for j in range(m):", f"    level *= {growth}", "    mean += level", payoff]
        return ["for i in range(rows):", *indented(body)]

    def samples(self):
        """Sums of sums, over an argument or a copy of it."""
        entry = self.pick(["x[i * m + j]", "x[j * rows + i]", "u[i, j]", "u[j % rows, 0]"])
        term = self.term([entry, "a", "v[i, j]", "x[i]"])
        inner = self.pick([f"s += {term}", f"row += {term}", f"row = 0.5 * row + {term}", f"w[0, j] = {term}"])
        outer = self.pick(["s += math.sin(row)", "s -= row * a", "s += row / m", "t += row", "s += w[0, m - 1] * row"])
        after = self.pick(
            ["s *= a", "s = s / (1 + k)", "s = -s if k > 1 else s + t", "s += t * c[0]", "s *= t", "u = u * a"]
        )
        body = ["row = 0.0", f"for j in range({self.pick(['m', 'm', 'k'])}):", f"    {inner}", outer]
        return ["t = a", f"for i in range({self.pick(['rows', '2, rows'])}):", *indented(body), after]

    def source(self):
        lines = ["m, s = k + 1, 0.0", "rows = x.size // m"]
        lines += [f"{name} = {of}[: rows * m].copy().reshape(rows, m)" for name, of in zip("uvw", "xcx", strict=True)]
        for _ in range(self.random.randint(1, 2)):
            lines += self.pick([self.steps, self.diffusion, self.ring, self.potential, self.paths, self.samples])()
        total = ["for i in range(rows):", "    for j in range(m):", "        s += u[i, j] * v[i, j] + 0.5 * w[i, j]"]
        lines += self.pick([[], total])
        lines.append(self.pick(["return s * a", "return math.sin(0.1 * s)", "return s"]))
        return "def f(x, a, c, k):\n" + "".join(f"{line}\n" for line in indented(lines))
