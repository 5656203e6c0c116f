"""A paper's own learning rate and epochs, in place of the task's."""

from pydantic import Field

from bias_bench.core.options import Options
from bias_bench.models.training.options import TuningOptions


class ScheduleOptions(Options, frozen=True):
    lr: float | None = Field(None, gt=0, description="of encoder and head; unset, the task's")
    epochs: int | None = Field(None, ge=1, description="unset, the task's")

    def over(self, task: TuningOptions) -> TuningOptions:
        own = {"lr": self.lr, "head_lr": self.lr, "epochs": self.epochs}
        return task.model_copy(update={name: x for name, x in own.items() if x is not None})
