//! Tests of the real binaries: processes, sockets and files.

mod access;
mod admission;
mod cli;
mod examples;
mod exchange;
mod failures;
mod harness;
mod processes;
mod random_dags;
mod simulation;
mod storage;
