//! The service is closed by default, and refuses bad requests without coming to harm.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use gangway_client::{Access, v1};
use gangway_common::ExecutorId;
use gangway_proto::executor::control_client::ControlClient;
use gangway_proto::executor::exchange_client::ExchangeClient;
use gangway_proto::executor::{FetchRequest, Frame};
use gangway_proto::transport::{Connection, SCHEDULER_NAME, connect, executor_name};
use gangway_proto::v1::scheduler_client::SchedulerClient;
use tonic::Code;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::{ServerReflectionRequest, server_reflection_request::MessageRequest};

use crate::harness::{Cluster, Ran};

/// The first executor of a scheduler's first epoch.
const FIRST_EXECUTOR: ExecutorId = ExecutorId((1 << 40) + 1);

fn to_scheduler(access: &Access) -> Connection {
    connect(access, &access.address, SCHEDULER_NAME).unwrap()
}

async fn session(access: &Access, payload: &'static [u8]) -> Code {
    let frames = futures::stream::iter([Frame::whole(payload)]);
    ControlClient::new(to_scheduler(access)).session(frames).await.unwrap_err().code()
}

#[tokio::test]
async fn each_token_opens_only_its_own_doors() {
    let cluster = Cluster::new(&[1], &[]);
    let (client, executor) = (cluster.access("client"), cluster.access("executor"));
    let nobody = Access { token: String::new(), ..client.clone() };
    let peer = cluster.executor("e1")["address"].as_str().unwrap().to_owned();
    let fetch = async |access: &Access| {
        let mut exchange =
            ExchangeClient::new(connect(access, &peer, &executor_name(FIRST_EXECUTOR)).unwrap());
        exchange.fetch(FetchRequest::default()).await.map(drop).map_err(|status| status.code())
    };
    for wrong in [&executor, &nobody] {
        let listed =
            SchedulerClient::new(to_scheduler(wrong)).list_executors(v1::ListExecutorsRequest {}).await;
        assert_eq!(listed.unwrap_err().code(), Code::Unauthenticated);
    }
    for wrong in [&client, &nobody] {
        assert_eq!(session(wrong, b"").await, Code::Unauthenticated);
        assert_eq!(fetch(wrong).await, Err(Code::Unauthenticated));
    }
    assert_eq!(fetch(&executor).await, Ok(()));

    let impostor = Access { address: peer, ..client.clone() };
    let refused =
        SchedulerClient::new(to_scheduler(&impostor)).list_executors(v1::ListExecutorsRequest {}).await;
    assert!(gangway_proto::transport::describe(&refused.unwrap_err()).contains("certificate"));

    let environment = cluster.gangway(&["run", "--", "env"]).ok();
    for text in [environment, cluster.read("scheduler.log"), cluster.read("e1.log")] {
        assert!(!text.contains(&client.token) && !text.contains(&executor.token));
    }
    for file in ["client.access", "executor.access", "ca.key"] {
        assert_eq!(cluster.path("state").join(file).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[tokio::test]
async fn health_and_reflection_answer_a_client() {
    let cluster = Cluster::new(&[], &[]);
    let connection = to_scheduler(&cluster.access("client"));
    let health = HealthClient::new(connection.clone()).check(HealthCheckRequest::default()).await.unwrap();
    assert_eq!(health.get_ref().status(), ServingStatus::Serving);
    let list = ServerReflectionRequest {
        host: String::new(),
        message_request: Some(MessageRequest::ListServices(String::new())),
    };
    let answers =
        ServerReflectionClient::new(connection).server_reflection_info(futures::stream::iter([list])).await;
    assert!(format!("{:?}", answers.unwrap().into_inner().message().await).contains("gangway.v1.Scheduler"));
}

#[tokio::test]
async fn malformed_and_oversized_requests_are_refused_and_the_service_stays_up() {
    let cluster = Cluster::new(&[1], &[]);
    let (client, executor) = (cluster.access("client"), cluster.access("executor"));
    for address in [client.address.as_str(), cluster.executor("e1")["address"].as_str().unwrap()] {
        for noise in [&b"GET / HTTP/1.1\r\n\r\n"[..], b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", &[0xff; 5000]] {
            let (mut socket, mut answer) = (TcpStream::connect(address).unwrap(), Vec::new());
            socket.write_all(noise).unwrap();
            _ = socket.read_to_end(&mut answer);
            assert!(answer.len() < 16, "only a TLS alert may come back");
        }
    }
    assert_eq!(session(&executor, b"\xff\xff\xff").await, Code::InvalidArgument);
    assert_eq!(session(&executor, b"").await, Code::InvalidArgument);
    let mut api = SchedulerClient::new(to_scheduler(&client));
    for (definition, code) in
        [("[".repeat(100_000), Code::InvalidArgument), ("#".repeat(40 << 20), Code::OutOfRange)]
    {
        let submitted = api.submit_job(v1::SubmitJobRequest { definition, ..Default::default() }).await;
        assert_eq!(submitted.unwrap_err().code(), code);
    }
    assert_eq!(cluster.gangway(&["run", "--", "echo", "up"]).ok(), "up\n");
}

#[test]
fn a_name_and_a_work_folder_belong_to_one_live_executor() {
    let mut cluster = Cluster::new(&[1], &[]);
    Ran::of(&mut cluster.executor_command("e1", "elsewhere")).fails_with("`e1` is already registered");
    Ran::of(&mut cluster.executor_command("other", "e1"))
        .fails_with("another executor is using the work folder");
    cluster.start_executor("e1", 3, &[]);
    assert_eq!(cluster.executor("e1")["vcores"], 3);
}
