"""The names of Keras's own classes, to tell them from custom ones in a file.

They are spelled out because the command reads files without importing Keras.
A test compares them with the classes that Keras has.
"""

CURRENT = """
Activation ActivityRegularization AdaptiveAveragePooling1D
AdaptiveAveragePooling2D AdaptiveAveragePooling3D AdaptiveMaxPooling1D
AdaptiveMaxPooling2D AdaptiveMaxPooling3D Add AdditiveAttention AlphaDropout
Attention AugMix AutoContrast Average AveragePooling1D AveragePooling2D
AveragePooling3D BatchNormalization Bidirectional CategoryEncoding CenterCrop
Concatenate ContrastLimitedAdaptiveHistogramEqualization Conv1D Conv1DTranspose
Conv2D Conv2DTranspose Conv3D Conv3DTranspose ConvLSTM1D ConvLSTM2D ConvLSTM3D
Cropping1D Cropping2D Cropping3D CutMix Dense DepthwiseConv1D DepthwiseConv2D
Discretization Distiller Dot Dropout ELU EinsumDense Embedding Equalization
FeatureSpace Flatten FlaxLayer GRU GRUCell GaussianDropout GaussianNoise
GlobalAveragePooling1D GlobalAveragePooling2D GlobalAveragePooling3D
GlobalMaxPooling1D GlobalMaxPooling2D GlobalMaxPooling3D GroupNormalization
GroupedQueryAttention HashedCrossing Hashing Identity InputLayer IntegerLookup
JaxLayer LSTM LSTMCell Lambda LayerNormalization LeakyReLU Masking
MaxNumBoundingBoxes MaxPooling1D MaxPooling2D MaxPooling3D Maximum
MelSpectrogram Minimum MixUp Mosaic MultiHeadAttention Multiply Normalization
PReLU Permute Pipeline RMSNormalization RNN RandAugment RandomBrightness
RandomColorDegeneration RandomColorJitter RandomContrast RandomCrop
RandomElasticTransform RandomErasing RandomFlip RandomGaussianBlur
RandomGrayscale RandomHeight RandomHue RandomInvert RandomPerspective
RandomPosterization RandomRotation RandomSaturation RandomSharpness RandomShear
RandomTranslation RandomWidth RandomZoom ReLU RepeatVector Rescaling Reshape
Resizing ReversibleEmbedding STFTSpectrogram SeparableConv1D SeparableConv2D
Sequential SimpleRNN SimpleRNNCell Softmax Solarization SpatialDropout1D
SpatialDropout2D SpatialDropout3D SpectralNormalization StackedRNNCells
StringLookup Subtract TFSMLayer TernaryDense TextVectorization ThresholdedReLU
TimeDistributed TorchModuleWrapper UnitNormalization UpSampling1D UpSampling2D
UpSampling3D ZeroPadding1D ZeroPadding2D ZeroPadding3D
""".split()

# An HDF5 file names the ops in a graph as it does layers, without a module.
OPS = frozenset(
    """
Abs Absolute AdaptiveAveragePool AdaptiveMaxPool Add AffineTransform All
AllClose Amax Amin Angle Any Append Arange Arccos Arccosh Arcsin Arcsinh Arctan
Arctan2 Arctanh Argmax Argmin Argpartition Argsort Array ArraySplit
AssociativeScan Average AveragePool BatchNorm BinaryCrossentropy Bincount
BitwiseAnd BitwiseInvert BitwiseLeftShift BitwiseNot BitwiseOr BitwiseRightShift
BitwiseXor BroadcastTo CDist CTCDecode CTCLoss Cast CategoricalCrossentropy Cbrt
Ceil Celu Cholesky CholeskyInverse Clip ColumnStack Concatenate Cond Conj
Conjugate Conv ConvTranspose ConvertToTensor Copy Copysign Corrcoef Correlate
Cos Cosh CountNonzero Cov CropImages Cross Cumprod Cumsum Deg2rad DepthToSpace
DepthwiseConv Det Diag Diagflat Diagonal Diff Digitize Divide DivideNoNan Dot
DotProductAttention Dsplit Dstack Eig Eigh Einsum ElasticTransform
ElementwiseBinaryOperation ElementwiseUnaryOperation Elu EmptyLike Equal Erf
Erfc Erfinv Exp Exp2 ExpandDims Expm1 ExtractPatches ExtractSequences FFT FFT2
Fabs FakeQuantWithMinMaxVars Flip Fliplr Flipud FloatPower Floor FloorDivide
Fmax Fmin Fmod Fold ForiLoop Full FullLike Gammainc GaussianBlur Gcd Gelu
Geomspace GetItem Glu Greater GreaterEqual HSVToRGB HardShrink HardSigmoid
HardSilu HardTanh Heaviside Histogram Hsplit Hstack Hypot I0 IFFT2 IRFFT ISTFT
Imag InTopK Inner Inv IsIn Isclose Isfinite Isinf Isnan Isneginf Isposinf Isreal
JVP Kron LayerNorm Lcm Ldexp LeakyRelu LeftShift Less LessEqual Lgamma Linspace
Log Log10 Log1p Log2 LogSigmoid LogSoftmax Logaddexp Logaddexp2 Logdet
LogicalAnd LogicalNot LogicalOr LogicalXor Logspace Logsumexp Lstsq LuFactor Map
MapCoordinates Matmul MatrixPower MatrixRank Max MaxPool Maximum Mean Median
Meshgrid Min Minimum Mish Mod Moments Moveaxis MultiHot Multiply NanToNum
Nanargmax Nanargmin Nancumprod Nancumsum Nanmax Nanmean Nanmedian Nanmin
Nanpercentile Nanprod Nanquantile Nanstd Nansum Nanvar Negative Nextafter
Nonzero Norm Normalize NotEqual OneHot OnesLike Outer PSNR Pad PadImages
Percentile PerspectiveTransform Pinv Polar Power Prod Ptp Qr Quantile RFFT
RGBToGrayscale RGBToHSV RMSNorm Rad2deg Ravel ReLU Real Rearrange Reciprocal
ReconstructPatches Relu Relu6 Repeat Reshape Resize RightShift Roll Rot90 Round
Rsqrt SSIM STFT SVD SaturateCast ScaleAndTranslate Scan Scatter ScatterUpdate
SearchSorted SegmentMax SegmentMin SegmentProd SegmentReduction SegmentSum
Select Selu SeparableConv Sigmoid Sign Signbit Silu Sin Sinc Sinh Slice
SliceUpdate Slogdet SobelEdges SoftShrink Softmax Softplus Softsign Solve
SolveTriangular Sort SpaceToDepth SparseCategoricalCrossentropy SparsePlus
SparseSigmoid Sparsemax Split Sqrt Square Squareplus Squeeze Stack Std
StopGradient Subtract Sum Swapaxes Switch Take TakeAlongAxis Tan Tanh TanhShrink
Tensordot Threshold Tile TopK Trace Transpose Trapezoid Tril Triu TrueDivide
Trunc Unfold Unique UnravelIndex Unstack Vander Var Vdot VectorizedMap View
ViewAsComplex ViewAsReal Vsplit Vstack Where WhileLoop ZerosLike
""".split()
)

# What each saved class name is in Keras 3. Of the names from Keras 2, some are
# mapped to a layer that merely treats masks alike.
KINDS = {name: name for name in CURRENT} | {
    "AddLoss": "Identity",
    "AddMetric": "Identity",
    "BatchNormalizationV1": "BatchNormalization",
    "ClassMethod": "Lambda",
    "CuDNNGRU": "GRU",
    "CuDNNLSTM": "LSTM",
    "CustomScaleLayer": "Add",
    "DenseFeatures": "Lambda",
    "InstanceMethod": "Lambda",
    "InstanceProperty": "Lambda",
    "LayerScale": "EinsumDense",
    "LocallyConnected1D": "Conv1D",
    "LocallyConnected2D": "Conv2D",
    "Merge": "Lambda",
    "RandomFourierFeatures": "EinsumDense",
    "SequenceFeatures": "Lambda",
    "SlicingOpLambda": "ops.GetItem",
    "StochasticDepth": "EinsumDense",
    "SyncBatchNormalization": "BatchNormalization",
    "TFOpLambda": "ops.TFOpLambda",
    "TensorFlowOpLayer": "ops.TFOpLambda",
    "ThresholdedReLU": "ReLU",
}
