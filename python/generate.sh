#!/bin/sh
# Makes gangway/v1 again from the API's definition. Run it with grpcio-tools 1.62, whose code suits every later protobuf.
cd "$(dirname "$0")" && python3 -m grpc_tools.protoc -I ../proto --python_out=. --pyi_out=. gangway/v1/scheduler.proto
