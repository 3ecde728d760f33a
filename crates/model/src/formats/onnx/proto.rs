//! The parts of `onnx.proto` that are read. Fields keep their names and tags; the decoder skips the rest.

use prost::Message;

#[derive(Clone, Message)]
pub(super) struct ModelProto {
    #[prost(int64, tag = 1)]
    pub(super) ir_version: i64,
    #[prost(message, optional, tag = 7)]
    pub(super) graph: Option<GraphProto>,
    #[prost(message, repeated, tag = 8)]
    pub(super) opset_import: Vec<OperatorSetIdProto>,
    #[prost(message, repeated, tag = 14)]
    pub(super) metadata_props: Vec<StringStringEntryProto>,
    #[prost(message, repeated, tag = 25)]
    pub(super) functions: Vec<FunctionProto>,
}

#[derive(Clone, Message)]
pub(super) struct FunctionProto {
    #[prost(string, tag = 1)]
    pub(super) name: String,
    #[prost(string, repeated, tag = 4)]
    pub(super) input: Vec<String>,
    #[prost(string, repeated, tag = 5)]
    pub(super) output: Vec<String>,
    #[prost(message, repeated, tag = 7)]
    pub(super) node: Vec<NodeProto>,
    #[prost(message, repeated, tag = 9)]
    pub(super) opset_import: Vec<OperatorSetIdProto>,
    #[prost(string, tag = 10)]
    pub(super) domain: String,
    /// The attributes that have defaults.
    #[prost(message, repeated, tag = 11)]
    pub(super) attribute_proto: Vec<AttributeProto>,
    #[prost(string, tag = 13)]
    pub(super) overload: String,
}

#[derive(Clone, Message)]
pub(super) struct OperatorSetIdProto {
    #[prost(string, tag = 1)]
    pub(super) domain: String,
    #[prost(int64, tag = 2)]
    pub(super) version: i64,
}

#[derive(Clone, Message)]
pub(super) struct GraphProto {
    #[prost(message, repeated, tag = 1)]
    pub(super) node: Vec<NodeProto>,
    #[prost(message, repeated, tag = 5)]
    pub(super) initializer: Vec<TensorProto>,
    #[prost(message, repeated, tag = 11)]
    pub(super) input: Vec<ValueInfoProto>,
    #[prost(message, repeated, tag = 12)]
    pub(super) output: Vec<ValueInfoProto>,
    #[prost(message, repeated, tag = 15)]
    pub(super) sparse_initializer: Vec<SparseTensorProto>,
}

#[derive(Clone, Message)]
pub(super) struct SparseTensorProto {
    #[prost(message, required, tag = 1)]
    pub(super) values: TensorProto,
}

#[derive(Clone, Message)]
pub(super) struct NodeProto {
    #[prost(string, repeated, tag = 1)]
    pub(super) input: Vec<String>,
    #[prost(string, repeated, tag = 2)]
    pub(super) output: Vec<String>,
    #[prost(string, tag = 3)]
    pub(super) name: String,
    #[prost(string, tag = 4)]
    pub(super) op_type: String,
    #[prost(message, repeated, tag = 5)]
    pub(super) attribute: Vec<AttributeProto>,
    #[prost(string, tag = 7)]
    pub(super) domain: String,
    #[prost(string, tag = 8)]
    pub(super) overload: String,
}

#[derive(Clone, Message)]
pub(super) struct AttributeProto {
    #[prost(string, tag = 1)]
    pub(super) name: String,
    #[prost(float, tag = 2)]
    pub(super) f: f32,
    #[prost(int64, tag = 3)]
    pub(super) i: i64,
    #[prost(bytes = "vec", tag = 4)]
    pub(super) s: Vec<u8>,
    #[prost(message, optional, boxed, tag = 5)]
    pub(super) t: Option<Box<TensorProto>>,
    #[prost(message, optional, boxed, tag = 6)]
    pub(super) g: Option<Box<GraphProto>>,
    #[prost(float, repeated, tag = 7)]
    pub(super) floats: Vec<f32>,
    #[prost(int64, repeated, tag = 8)]
    pub(super) ints: Vec<i64>,
    #[prost(bytes = "vec", repeated, tag = 9)]
    pub(super) strings: Vec<Vec<u8>>,
    #[prost(int32, tag = 20)]
    pub(super) r#type: i32,
    /// In a function's body: the attribute of the call that this stands for.
    #[prost(string, tag = 21)]
    pub(super) ref_attr_name: String,
}

#[derive(Clone, Message)]
pub(super) struct TensorProto {
    #[prost(int64, repeated, tag = 1)]
    pub(super) dims: Vec<i64>,
    #[prost(int32, tag = 2)]
    pub(super) data_type: i32,
    #[prost(float, repeated, tag = 4)]
    pub(super) float_data: Vec<f32>,
    /// Also holds narrower integers, booleans, and the bits of 16-bit floats.
    #[prost(int32, repeated, tag = 5)]
    pub(super) int32_data: Vec<i32>,
    #[prost(int64, repeated, tag = 7)]
    pub(super) int64_data: Vec<i64>,
    #[prost(string, tag = 8)]
    pub(super) name: String,
    #[prost(bytes = "vec", tag = 9)]
    pub(super) raw_data: Vec<u8>,
    #[prost(double, repeated, tag = 10)]
    pub(super) double_data: Vec<f64>,
    /// Also holds `UINT32`.
    #[prost(uint64, repeated, tag = 11)]
    pub(super) uint64_data: Vec<u64>,
    #[prost(message, repeated, tag = 13)]
    pub(super) external_data: Vec<StringStringEntryProto>,
    /// 1 if the values are in another file.
    #[prost(int32, tag = 14)]
    pub(super) data_location: i32,
}

#[derive(Clone, Message)]
pub(super) struct StringStringEntryProto {
    #[prost(string, tag = 1)]
    pub(super) key: String,
    #[prost(string, tag = 2)]
    pub(super) value: String,
}

#[derive(Clone, Message)]
pub(super) struct ValueInfoProto {
    #[prost(string, tag = 1)]
    pub(super) name: String,
    #[prost(message, optional, tag = 2)]
    pub(super) r#type: Option<TypeProto>,
}

#[derive(Clone, Message)]
pub(super) struct TypeProto {
    #[prost(message, optional, tag = 1)]
    pub(super) tensor_type: Option<TensorTypeProto>,
}

#[derive(Clone, Message)]
pub(super) struct TensorTypeProto {
    #[prost(int32, tag = 1)]
    pub(super) elem_type: i32,
    #[prost(message, optional, tag = 2)]
    pub(super) shape: Option<TensorShapeProto>,
}

#[derive(Clone, Message)]
pub(super) struct TensorShapeProto {
    #[prost(message, repeated, tag = 1)]
    pub(super) dim: Vec<Dimension>,
}

#[derive(Clone, Message)]
pub(super) struct Dimension {
    #[prost(int64, optional, tag = 1)]
    pub(super) dim_value: Option<i64>,
    #[prost(string, tag = 2)]
    pub(super) dim_param: String,
}
