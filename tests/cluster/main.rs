//! Tests of the real binaries: processes, sockets and files.

mod access;
mod admission;
mod artifacts;
mod cli;
mod conventions;
mod damage;
mod examples;
mod exchange;
mod failures;
mod handover;
mod harness;
mod logs;
mod offers;
mod placement;
mod pools;
mod processes;
mod random_dags;
mod reading;
mod records;
mod resources;
mod results;
mod shutdown;
mod simulation;
mod storage;
mod sweeps;
