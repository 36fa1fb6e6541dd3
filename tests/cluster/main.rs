//! Tests of the real binaries: processes, sockets and files.

mod access;
mod admission;
mod cli;
mod examples;
mod exchange;
mod harness;
mod processes;
mod random_dags;
