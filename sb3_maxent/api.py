"""The public names. ``sb3_maxent`` hands them out, and loads this on first use."""

from sb3_maxent.bonus.callback import EntropyBonusCallback
from sb3_maxent.common.categorical import CategoricalExtractor
from sb3_maxent.common.tabular_policy import TabularPolicy
from sb3_maxent.dual_head.dqn import DualHeadDQN
from sb3_maxent.dual_head.extractor import DualHeadExtractor
from sb3_maxent.dual_head.td3 import DualHeadTD3
from sb3_maxent.entropy.knn import knn_entropy
from sb3_maxent.evaluation.callbacks import ExplorationEvalCallback
from sb3_maxent.evaluation.exploration import ExplorationResult, evaluate_exploration
from sb3_maxent.finite.pomdp import load_pomdp
from sb3_maxent.mepol.algorithms import AlphaMepol, HMepol, Mepol
from sb3_maxent.mepol.off_policy import OffPolicyMepol
from sb3_maxent.optim.soap import Soap
from sb3_maxent.plotting.animation import animate_rollout
from sb3_maxent.plotting.grid_policy import plot_policy
from sb3_maxent.plotting.skills import plot_skills
from sb3_maxent.plotting.visitation import plot_trajectories, plot_visitation
from sb3_maxent.rollout.trpo import RolloutTRPO
from sb3_maxent.sequential.generative import GenerativeModel
from sb3_maxent.sequential.mdp import TabularMDP
from sb3_maxent.sequential.ptum import PTUM, PTUMResult
from sb3_maxent.sequential.transfer import SequentialTransfer
from sb3_maxent.skills.evaluation import SkillEvalCallback, SkillResult, evaluate_skills
from sb3_maxent.skills.hierarchy import Hierarchy
from sb3_maxent.skills.manager import ManagerPolicy
from sb3_maxent.skills.snn import SnnSkills
from sb3_maxent.skills.wrapper import SkillWrapper
from sb3_maxent.tabular.algorithms import MCESP, CEQLambda, QLambda, SarsaLambda
from sb3_maxent.tabular.exact import PolicyCheck, check_policy
from sb3_maxent.transfer.dataset import collect_dataset
from sb3_maxent.transfer.loading import load_explorer
from sb3_maxent.transfer.onnx import export_onnx
from sb3_maxent.transfer.recurrent_trpo import RecurrentTRPO
from sb3_maxent.transfer.replay import fill_replay_buffer
from sb3_maxent.transfer.warm_start import warm_start
from sb3_maxent.vec_env.batch import make_env_batch
from sb3_maxent.wrappers.attribute_info import AttributeInfo
from sb3_maxent.wrappers.env_class import EnvClass
from sb3_maxent.wrappers.memory import OneBitMemory
from sb3_maxent.zoo.registration import register_with_zoo

__all__ = [
    "MCESP",
    "PTUM",
    "AlphaMepol",
    "AttributeInfo",
    "CEQLambda",
    "CategoricalExtractor",
    "DualHeadDQN",
    "DualHeadExtractor",
    "DualHeadTD3",
    "EntropyBonusCallback",
    "EnvClass",
    "ExplorationEvalCallback",
    "ExplorationResult",
    "GenerativeModel",
    "HMepol",
    "Hierarchy",
    "ManagerPolicy",
    "Mepol",
    "OffPolicyMepol",
    "OneBitMemory",
    "PTUMResult",
    "PolicyCheck",
    "QLambda",
    "RecurrentTRPO",
    "RolloutTRPO",
    "SarsaLambda",
    "SequentialTransfer",
    "SkillEvalCallback",
    "SkillResult",
    "SkillWrapper",
    "SnnSkills",
    "Soap",
    "TabularMDP",
    "TabularPolicy",
    "animate_rollout",
    "check_policy",
    "collect_dataset",
    "evaluate_exploration",
    "evaluate_skills",
    "export_onnx",
    "fill_replay_buffer",
    "knn_entropy",
    "load_explorer",
    "load_pomdp",
    "make_env_batch",
    "plot_policy",
    "plot_skills",
    "plot_trajectories",
    "plot_visitation",
    "register_with_zoo",
    "warm_start",
]
