"""Finds the level of optimization, and then the one optimizer, that a failure of ONNX Runtime needs."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator

from suiterun.backends.ort.options import LEVELS
from suiterun.backends.spec import PassesWith, TargetSettings

_DISABLED = "optimization.disable_specified_optimizers"
# The graph transformers and rewrite rules of 1.18 to 1.32. A release ignores the names that it lacks.
# Those that prepare a graph for others come last, so that the fusion itself is named and not its helper.
_OPTIMIZERS = """
    AttentionFusion Avx2WeightS8ToU8Transformer BiasDropoutFusion BiasGeluFusion BiasSkipLayerNormFusion
    BiasSoftmaxFusion ClipQuantRewrite ConvActivationFusion ConvAddActivationFusion ConvAddFusion ConvBNFusion
    ConvMulFusion DQMatMulNBitsFusion DivMulFusion DynamicQuantizeMatMulFusion EmbedLayerNormFusion FastGeluFusion
    FuseReluClip GatherSliceToSplitFusion GatherToSliceFusion GeluApproximation GemmActivationFusion GemmSumFusion
    GemmTransposeFusion GqaValueLayoutTransformer GroupQueryAttentionFusion GroupQueryAttentionPreNormFusion
    LabelEncoderFusion MatMulActivationFusion MatMulIntegerToFloatFusion MatMulNBitsFusion MatMulNBitsMlpFusion
    MatMulNBitsQLoRAFusion MatMulNBitsQkvFusion MatMulScaleFusion MatMul_BatchNormalization_Fusion
    MatmulTransposeFusion NchwcTransformer NhwcTransformer NotWhereFusion Pad_Fusion QuickGeluFusion ReluQuantRewrite
    ReshapeFusion SkipLayerNormFusion SliceConcatToSpaceToDepthFusion SwiGluFusion
    GeluFusion GeluFusionL1 GeluFusionL2 LayerNormFusion LayerNormFusionL1 LayerNormFusionL2 SimplifiedLayerNormFusion
    MatMulAddFusion QDQSelectorActionTransformer QDQS8ToU8Transformer QDQFinalCleanupTransformer
    QDQPropagationTransformer DoubleQDQPairsRemover WeightBiasQuantization WhereDummyDq
    FuseFp16InitializerToFp32NodeTransformer CastChainElimination CastElimination EliminateDropout EliminateIdentity
    EliminateSlice ExpandElimination NoopElimination PreShapeNodeElimination UnsqueezeElimination
    TransposeOptimizer_CPUExecutionProvider TransposeOptimizer CommonSubexpressionElimination ConstantSharing
    ConstantFoldingDQ ConstantFolding
"""


def needed_optimization(target: TargetSettings, passes_with: PassesWith) -> Iterator[tuple[str, str]]:
    levels = list(LEVELS)[: list(LEVELS).index(target.optimization) + 1]
    if len(levels) == 1 or not passes_with(optimization="none"):
        return
    yield "optimization", next((own for own in levels[1:-1] if not passes_with(optimization=own)), levels[-1])
    names = _OPTIMIZERS.split()

    def passes_without(disabled: list[str]) -> bool:
        already = [str(target.session[_DISABLED])] if _DISABLED in target.session else []
        return passes_with(session=target.session | {_DISABLED: ";".join([*already, *disabled])})

    place = bisect_left(range(len(names)), True, key=lambda last: passes_without(names[: last + 1]))
    if place < len(names) and passes_without([names[place]]):
        yield "optimizer", names[place]
