"""Protobuf messages: `from doppio.proto import caffe2_pb2`."""
