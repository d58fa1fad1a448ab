//! Berth's gRPC contract, generated from proto/.
