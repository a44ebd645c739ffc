"""A tape that is only a copy of what a plain call started from. Each pull runs both sweeps on that.

It serves a `tape_limit`, since a replay overwrites the memory that it runs on, which the caller has back by then. And
it serves an outer derivative, which follows such a copy like any other.
"""

from functools import partial
from typing import Any

from ..._tree.leaves import Typed
from ..calls.call_emitter import CallEmitter, replay
from ..calls.flat_values import FLAT_BUFFER
from ..calls.native import with_cleanup
from ..derivative import CompiledDerivative
from ..problem import Problem
from ..root import call_function
from .recorder import Recorder
from .start import Start


class ReplayedRecorder(Recorder):
    def __init__(self, problem: Problem, derivative: CompiledDerivative, name: str) -> None:
        super().__init__(problem, derivative, name)
        self.start = Start(problem, derivative, is_lasting=True)
        obstacle = self.start.obstacle()
        if self.is_traced and derivative.has_foreign_effects:
            obstacle = "this one calls foreign code that may have effects"
        if obstacle and self.is_traced:
            text = f"inside another derivative a pullback runs the function again, and {obstacle}"
            raise problem.refusal(text, "Differentiate grad or jvp instead.")
        if obstacle:
            text = f"with a tape_limit a pullback runs the function again, and {obstacle}"
            raise problem.refusal(text, "Use grad or value_and_grad, or leave out tape_limit.")

    @property
    def saved_type(self) -> Any:
        return self.start.type

    def run_forward(self, context: Any, builder: Any, *operands: Typed) -> tuple[Typed, Typed]:
        problem, call = self.problem, CallEmitter(self.problem, self.derivative, context, builder)
        inputs = call.inputs(operands[-1])
        call.check_aliases(inputs)
        saved = self.start.save(context, builder, inputs)

        def plain_call(inner: Any, given: Typed) -> Any:
            return call_function(problem, context, inner, given[1])

        release = partial(context.nrt.decref, builder, *saved)
        return with_cleanup(context, builder, problem.result_type, [inputs], plain_call, release), saved

    def run_reverse(self, context: Any, builder: Any, saved: Typed, address: Any, seeds: Typed) -> Typed:
        def sweep(inner: Any, *operands: Typed) -> Any:
            return replay(self.problem, self.derivative, context, inner, *operands)[1]

        type = FLAT_BUFFER if self.problem.is_flat else self.problem.gradients_type
        return self.start.run(context, builder, saved, type, [seeds], sweep)
