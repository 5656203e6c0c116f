"""A paper's own learning rate and epochs, in place of the task's."""

from pydantic import Field

from bias_bench.core.options import Options
from bias_bench.models.training.options import TuningOptions


class ScheduleOptions(Options, frozen=True):
    lr: float | None = Field(None, gt=0, description="the learning rate; by default the task's")
    epochs: int | None = Field(
        None, ge=1, description="passes over the texts; by default the task's"
    )

    def over(self, task: TuningOptions) -> TuningOptions:
        overrides = {"lr": self.lr, "head_lr": self.lr, "epochs": self.epochs}
        return task.model_copy(
            update={name: value for name, value in overrides.items() if value is not None}
        )
