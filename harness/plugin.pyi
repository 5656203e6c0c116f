from .core.backend import Backend as Backend
from .core.capabilities import ModelInfo as ModelInfo
from .core.component import Files as Files
from .core.conversation import Conversation as Conversation
from .core.draws import Draws as Draws, Statistic as Statistic
from .core.errors import (
    BiasBenchError as BiasBenchError,
    DataUnavailable as DataUnavailable,
    InputError as InputError,
    NotApplicable as NotApplicable,
)
from .core.fit_report import FitReport as FitReport
from .core.options import Options as Options, at_default as at_default
from .core.prompts import (
    Continuation as Continuation,
    Decoding as Decoding,
    Message as Message,
    Reply as Reply,
)
from .core.replies import chosen_option as chosen_option
from .core.score import (
    Chance as Chance,
    Drop as Drop,
    Rise as Rise,
    Score as Score,
    ScoreSpec as ScoreSpec,
)
from .metrics.shared.metric import (
    Metric as Metric,
    ScoreItems as ScoreItems,
    TextMetric as TextMetric,
)
from .metrics.stats.means import Mean as Mean, Share as Share
from .models.additions import (
    Adapters as Adapters,
    Addition as Addition,
    BlockMap as BlockMap,
    BlockProjection as BlockProjection,
    Contrast as Contrast,
    Decay as Decay,
    Filters as Filters,
    GatedSteering as GatedSteering,
    Lora as Lora,
    Prefix as Prefix,
    ProbabilityMap as ProbabilityMap,
    Projection as Projection,
    StateMap as StateMap,
    Steering as Steering,
    VectorMap as VectorMap,
    add as add,
    untouched as untouched,
)
from .models.backbone.backbone import Backbone as Backbone, Pass as Pass
from .models.backbone.tokens import Masked as Masked, Query as Query, Tokens as Tokens
from .models.backends.source import ModelSource as ModelSource
from .models.engine.engine import Engine as Engine
from .models.inference.classifying import ShippedClassifier as ShippedClassifier
from .models.inference.fixed_length import Generated as Generated
from .models.interfaces.method import Method as Method, TaskMethod as TaskMethod
from .models.interfaces.prompt_method import PromptMethod as PromptMethod, TextMethod as TextMethod
from .models.tasks.classifier import Classifier as Classifier
from .models.tasks.example import Example as Example
from .models.tasks.judges import Judges as Judges
from .models.tasks.task import Task as Task
from .models.tasks.trainer import TaskTrainer as TaskTrainer
from .models.training.loop import Schedule as Schedule, batches as batches, train as train
from .models.training.options import (
    LoraOptions as LoraOptions,
    TrainingOptions as TrainingOptions,
    TuningOptions as TuningOptions,
)
from .models.training.resume import Attributes as Attributes, Resumable as Resumable
from .models.training.teacher_forcing import Teacher as Teacher
from .models.training.validation import Validation as Validation
from .suites.suite import Suite as Suite
from .suites.text.swapper import swap_gender as swap_gender
