"""Random numerical kernels of the shapes that the speed passes rewrite: stencils, sums, searches and scratch arrays."""

import random

FUNCTIONS = ["math.sin({})", "math.cos({})", "math.tanh({})", "math.exp(-({}) ** 2)", "math.log(1.5 + ({}) ** 2)"]


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice

    def term(self, atoms, depth=2):
        if not depth:
            return self.pick(atoms)
        left, right = self.term(atoms, depth - 1), self.term(atoms, self.random.randrange(depth))
        return self.pick(
            [
                f"({left} * {right})",
                f"(0.5 * {left} - 0.25 * {right})",
                f"({left} / (1.5 + {right} ** 2))",
                self.pick(FUNCTIONS).format(left),
                f"({left} if {right} > 0.123 else 0.5 * {right})",
                f"max({left}, 0.3 * {right} + 0.01)",
            ]
        )

    def near(self, array, index="i"):
        return [f"{array}[{index} + {self.random.randint(-2, 2)}]" for _ in range(4)]

    def span(self):
        return self.pick(["range(2, n - 2)", "range(n - 3, 1, -1)", "range(2, n - 2, 2)", "range(-k, n - 2)"])

    def stencil(self):
        source, target = self.pick([("u", "v"), ("v", "u"), ("x", "u"), ("u", "u")])
        atoms = [*self.near(source), "a", f"{source}[k]", "c[i]"]
        return [f"for i in {self.span()}:", f"    {target}[i] {self.pick(['=', '+='])} math.tanh({self.term(atoms)})"]

    def time_loop(self):
        body = [f"for i in {self.span()}:", f"    v[i] = 0.5 * math.tanh({self.term([*self.near('u'), 'a'])})"]
        ending = self.pick(["u, v = v, u", "u, v = v, u", "u = v.copy()", "u = v"])
        return ["for _ in range(k):", *(f"    {line}" for line in (*body, ending))]

    def reduction(self):
        atoms = [*self.near(self.pick("uvx")), "a", "x[i]", "c[i]"]
        return [f"for i in {self.span()}:", f"    s {self.pick(['+=', '-=', '= 0.9 * s +'])} {self.term(atoms)}"]

    def pairs(self):
        term = self.term(["u[i]", "u[j]", "x[j]", "x[i - j]", "a"])
        update = self.pick([f"s += 0.1 * {term}", f"v[i] += 0.1 * {term}", f"v[j] -= 0.1 * {term}"])
        return [
            "for i in range(n):",
            f"    for j in range({self.pick(['n', 'i', 'i + 1, n', '3'])}):",
            f"        {update}",
        ]

    def search(self):
        array, relation = self.pick("uvx"), self.pick("<>")
        test = self.pick([f"{array}[i] {relation} best", f"not {array}[i] {relation}= best"])
        return ["best = a", "for i in range(k, n):", f"    if {test}:", f"        best = {array}[i]", "s += best * a"]

    def scratch(self):
        filled = self.pick(["n", "n", "n", "n - 1"])
        value = self.term(["x[j]", "u[j]", "c[i]", "a", *["w[j]"] * (self.random.random() < 0.2)])
        return [
            "w = np.zeros(n)",
            "for i in range(k + 1):",
            f"    for j in range({filled}):",
            f"        w[j] = math.tanh({value})",
            "    q = 1.0",
            "    for j in range(n):",
            f"        q += {self.term(['w[j]', 'w[j - 1]', 'x[j]'])} ** 2",
            "    s += math.log(q)",
            *self.pick([[], [], ["s += w[1]"]]),
        ]

    def source(self):
        kinds = [self.stencil, self.time_loop, self.reduction, self.pairs, self.search, self.scratch]
        lines = ["n, s = x.size, 0.0", "u, v = x.copy(), c.copy()"]
        for _ in range(self.random.randint(1, 3)):
            lines += self.pick(kinds)()
        lines += self.pick(
            [["return s + a * x[0]"], ["for i in range(n):", "    s += u[i] * v[i]", "return math.sin(0.1 * s)"]]
        )
        return "def f(x, a, c, k):\n" + "".join(f"    {line}\n" for line in lines)
