import asyncio

from runlatch.scenarios.doors import PythonDoor, told
from tests.conformance.suite import EVERYTHING, conformance


class AsyncDoor(PythonDoor):
    def call(self, run, script):
        async def tool(**arguments):
            await asyncio.sleep(0)
            return script.perform(**arguments)

        entered = self.enter(self.guard(script), run)
        call = entered.acall(
            script.tool, script.arguments, tool, operation_id=script.operation_id, step=script.step
        )
        return told(lambda: asyncio.run(call))

    def gate(self, run, kind, content, step):
        entered = self.enter(self.guard(), run)
        actions = {
            "prompt": lambda: entered.aprompt(content),
            "observe": lambda: entered.aobserve(content),
            "output": lambda: entered.aoutput(content, step=step),
            "checkpoint": lambda: entered.acheckpoint(step),
        }
        return told(lambda: asyncio.run(actions[kind]()))


class HalvesDoor(PythonDoor):
    def call(self, run, script):
        admitted = self.start(run, script)
        return admitted if admitted.refused else self.finish(run, script)


class DecoratorDoor(PythonDoor):
    def call(self, run, script):
        guard = self.guard(script)
        tool = guard.tool(script.tool)(script.perform)

        def call():
            with self.enter(guard, run):
                return tool(**script.arguments)

        return told(call)


@conformance()
def test_call_on_a_file(case, tmp_path):
    case.play(PythonDoor, tmp_path)


@conformance()
def test_async_call(case, tmp_path):
    case.play(AsyncDoor, tmp_path, store=":memory:")


@conformance()
def test_admit_and_settle(case, tmp_path):
    case.play(HalvesDoor, tmp_path, store=":memory:")


@conformance(EVERYTHING - {"operation_id", "step"})
def test_decorator(case, tmp_path):
    case.play(DecoratorDoor, tmp_path, store=":memory:")
