"""What autograd does with each operator. An operator that is not listed here gives "unknown"."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


NEVER = _names("""
    all any argmax argmin argsort argwhere bincount bitwise_and bitwise_not bitwise_or
    bitwise_xor bucketize count_nonzero data detach empty_like eq full_like ge gt isclose isfinite
    isin isinf isnan le logical_and logical_not logical_or logical_xor lt multinomial ne new_empty
    new_full new_ones new_zeros nonzero one_hot ones_like rand_like randn_like
    searchsorted zeros_like _shape_as_tensor __and__ __or__ __xor__ __not__
""")
"""Their results never require grad."""

VIEWS = _names("""
    alias as_strided broadcast_to chunk diagonal expand expand_as movedim narrow numpy_T permute
    select slice split split_with_sizes squeeze swapaxes t tensor_split transpose unbind unflatten
    unfold unsqueeze view view_as mT ConstantChunk
""")
"""Their results always share memory and history with their first argument."""

MAY_RETURN_INPUT = VIEWS | _names("""
    alpha_dropout contiguous cpu cuda dropout einsum feature_alpha_dropout feature_dropout flatten
    ravel reshape reshape_as to type_as unsafe_chunk unsafe_split _unsafe_view
""")

FIRST_RESULT_ONLY = _names("""
    adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d cummax cummin kthvalue max median
    max_pool1d_with_indices max_pool2d_with_indices max_pool3d_with_indices min mode
    native_batch_norm native_dropout native_layer_norm sort topk
    _batch_norm_impl_index _pack_padded_sequence _pad_packed_sequence
""")
"""Further results are indices, masks or statistics."""

DIFFERENTIABLE = (
    MAY_RETURN_INPUT
    | FIRST_RESULT_ONLY
    | _names("""
    abs acos adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d add addcdiv addcmul addmm
    addmv amax amin asin atan atan2 avg_pool1d avg_pool2d avg_pool3d baddbmm batch_norm bilinear
    bmm cat cdist ceil celu clamp clamp_max clamp_min clip clone concat constant_pad_nd conv1d
    conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution _convolution
    _convolution_mode copy cos cosh cosine_similarity cross_entropy_loss cumprod cumsum diag div
    dot elu embedding erf exp expm1 fill flip floor frobenius_norm gather gelu glu grid_sampler
    group_norm gru gru_cell hardsigmoid hardswish hardtanh hstack index index_add index_copy
    index_fill index_put index_select instance_norm l1_loss layer_norm leaky_relu lerp linalg_norm
    linalg_vector_norm linear log log10 log1p log2 log_sigmoid log_softmax _log_softmax logaddexp
    logsumexp lstm lstm_cell masked_fill masked_scatter masked_select matmul max_pool1d max_pool2d
    max_pool3d maximum mean minimum mish mm mse_loss mul mv nan_to_num neg nll_loss nll_loss_nd
    norm outer pad pixel_shuffle pixel_unshuffle pow prelu prod reciprocal reflection_pad1d
    reflection_pad2d relu relu6 repeat repeat_interleave replication_pad1d replication_pad2d
    rms_norm rnn_relu rnn_relu_cell rnn_tanh rnn_tanh_cell roll round rsqrt rsub
    scaled_dot_product_attention scatter scatter_add selu sigmoid sign silu sin sinh smooth_l1_loss
    softmax _softmax softplus sqrt square stack std std_mean sub sum take_along_dim tan tanh
    threshold tile trace tril triu true_divide upsample_bicubic2d upsample_bilinear2d
    upsample_linear1d upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_trilinear3d
    var var_mean vstack where zero __interpolate _native_multi_head_attention
    _transformer_encoder_layer_fwd _nested_tensor_from_mask to_padded_tensor FusedConcat
    MMTreeReduce select_scatter slice_scatter diagonal_scatter as_strided_scatter _to_copy
    lift_fresh_copy
""")
)
"""With grad on, a floating result requires grad exactly if an argument that carries it does."""

IN_PYTHON = {
    **dict.fromkeys(_names("float double half bfloat16 long int short bool byte char type"), "to"),
    **{f"i{name}": f"{name}_" for name in ("add", "sub", "mul", "pow", "matmul")},
    "and_": "__and__",
    "or_": "__or__",
    "xor": "__xor__",
    "invert": "__not__",
    "truediv": "div",
    "itruediv": "div_",
    "T": "numpy_T",
    "_get_data_attr": "data",
    "setitem": "copy_",
    "getitem": "reshape",  # an index gives a view, or a copy
}
"""For each name that a graph of torch.compile has from Python, the operator that works alike."""

SHAPE_ONLY_OTHER = _names("expand_as reshape_as to type_as view_as")
"""Their second tensor lends a shape or a dtype, and nothing else."""

CARRY_NO_GRAD = _names("""
    batch_sizes condition index indices lengths mask offsets repeats running_mean running_var
""")
"""Names of arguments that pass no gradient on."""

METADATA = _names("""
    device dim dtype get_device is_contiguous is_cpu is_cuda is_floating_point is_nested isinstance
    layout len ndim numel requires_grad shape size stride sym_size type __is__ __isnot__
""")
"""They ask about a tensor without reading its numbers."""
