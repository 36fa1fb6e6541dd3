//! The `kubernetes` provider: each executor is a pod.

use std::collections::BTreeMap;

use anyhow::anyhow;
use gangway_common::placement::Labels;
use gangway_common::{Amounts, GPU};
use gangway_lifecycle::PoolSettings;
use k8s_openapi::DeepMerge;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodTemplateSpec, Secret, Toleration, Volume};
use kube::api::{Api, DeleteParams, ListParams, Patch, PatchParams, PostParams};
use serde_json::json;
use tokio::sync::OnceCell;

use super::process::last_words;
use super::{Bootstrap, Launch, Progress, Provider, kube_client};

const PODS_IN_A_PAGE: u32 = 250;
const CONTAINER: &str = "executor";
const EXECUTOR_LABEL: &str = "gangway/executor";
const SECRET_FOLDER: &str = "/etc/gangway";
const WORK_FOLDER: &str = "/var/lib/gangway";

#[derive(Clone, Debug)]
pub struct Config {
    pub image: String,
    pub namespace: Option<String>,
    pub secret: Option<String>,
    pub tolerations: Option<Vec<Toleration>>,
    pub node_selector: Option<Labels>,
    pub overrides: PodTemplateSpec,
}

pub struct Kubernetes {
    config: Config,
    bootstrap: Bootstrap,
    cluster: String,
    /// Its name, as Kubernetes allows it.
    pool: String,
    capacity: Amounts,
    client: OnceCell<kube::Client>,
    /// Written anew in each life of the scheduler, since the token may have been rotated.
    secret: OnceCell<()>,
}

impl Kubernetes {
    pub fn new(config: Config, mut bootstrap: Bootstrap, cluster: &str, pool: &PoolSettings) -> Self {
        bootstrap.work_dir.get_or_insert_with(|| WORK_FOLDER.into());
        let (cluster, capacity) = (cluster.to_owned(), pool.capacity.clone());
        // No name or label may end in a hyphen. No pool's name has a dot, so this is no other's.
        let pool = if pool.name.ends_with('-') { format!("{}0.pool", pool.name) } else { pool.name.clone() };
        Kubernetes {
            config,
            bootstrap,
            cluster,
            pool,
            capacity,
            client: OnceCell::new(),
            secret: OnceCell::new(),
        }
    }

    async fn api<K>(&self) -> anyhow::Result<Api<K>>
    where
        K: kube::Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>,
    {
        let client = self.client.get_or_try_init(kube_client::connect).await?.clone();
        let namespace =
            self.config.namespace.clone().unwrap_or_else(|| client.default_namespace().to_owned());
        Ok(Api::namespaced(client, &namespace))
    }

    fn pod_name(&self, executor: &str) -> String {
        format!("gangway-{}-{executor}", self.cluster)
    }

    fn secret_name(&self) -> String {
        self.config.secret.clone().unwrap_or_else(|| format!("gangway-{}-{}", self.cluster, self.pool))
    }

    fn pool_labels(&self) -> Labels {
        Labels::from([
            ("gangway/cluster".into(), self.cluster.clone()),
            ("gangway/pool".into(), self.pool.clone()),
        ])
    }

    /// The script holds the access file, so it is kept out of the pods' specs.
    async fn write_secret(&self) -> anyhow::Result<()> {
        let (name, script) =
            (self.secret_name(), k8s_openapi::ByteString(self.bootstrap.script(None).into()));
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": { "name": name, "labels": self.pool_labels() },
            "data": { "start.sh": script },
        });
        let patched = self
            .api::<Secret>()
            .await?
            .patch(&name, &PatchParams::apply("gangway").force(), &Patch::Apply(secret))
            .await;
        patched.map(drop).map_err(plainly)
    }

    fn pod(&self, name: &str) -> anyhow::Result<Pod> {
        let mut limits = BTreeMap::new();
        limits.extend((self.capacity.memory > 0).then(|| ("memory", self.capacity.memory.to_string())));
        limits.extend(
            (self.capacity.of(GPU) > 0).then(|| ("nvidia.com/gpu", self.capacity.of(GPU).to_string())),
        );
        let mut template: PodTemplateSpec = serde_json::from_value(json!({
            "metadata": { "labels": { "app.kubernetes.io/name": "gangway-executor" } },
            "spec": {
                "restartPolicy": "Never",
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "tolerations": self.config.tolerations,
                "nodeSelector": self.config.node_selector,
                "volumes": [
                    { "name": "access", "secret": { "secretName": self.secret_name() } },
                    { "name": "work", "emptyDir": {} },
                ],
                "containers": [{
                    "name": CONTAINER,
                    "image": self.config.image,
                    "command": ["sh", format!("{SECRET_FOLDER}/start.sh"), format!("--name={name}")],
                    "resources": { "requests": { "cpu": self.capacity.vcores.to_string() }, "limits": limits },
                    "terminationMessagePolicy": "FallbackToLogsOnError",
                    "volumeMounts": [
                        { "name": "access", "mountPath": SECRET_FOLDER, "readOnly": true },
                        { "name": "work", "mountPath": WORK_FOLDER },
                    ],
                }],
            },
        }))?;
        let overrides = self.config.overrides.clone();
        let volumes = overrides.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
        // A volume has one source, so an override of another kind takes its place.
        for given in volumes {
            let replaces = |own: &Volume| {
                own.name == given.name && source(given).is_some_and(|kind| Some(kind) != source(own))
            };
            template
                .spec
                .iter_mut()
                .flat_map(|spec| &mut spec.volumes)
                .for_each(|own| own.retain(|own| !replaces(own)));
        }
        template.merge_from(overrides);
        // No override may make a pod impossible to find again.
        let mut metadata = template.metadata.unwrap_or_default();
        metadata.name = Some(self.pod_name(name));
        metadata
            .labels
            .get_or_insert_default()
            .extend(self.pool_labels().into_iter().chain([(EXECUTOR_LABEL.into(), name.into())]));
        Ok(Pod { metadata, spec: template.spec, status: None })
    }
}

/// Its kind, such as `emptyDir`.
fn source(volume: &Volume) -> Option<String> {
    json!(volume).as_object()?.keys().find(|field| *field != "name").cloned()
}

/// The server's own words, without the rest of its answer.
fn plainly(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow!("Kubernetes refused: {}", status.message),
        error => anyhow!("cannot reach Kubernetes: {}", gangway_proto::transport::root_cause(&error)),
    }
}

fn progress(pod: Pod) -> Progress {
    let status = pod.status.unwrap_or_default();
    let in_words = |reason: Option<String>, message: Option<String>| {
        format!("{}{}", reason.unwrap_or_default(), last_words(message.unwrap_or_default().as_bytes()))
    };
    // A container that an override has added can keep the pod running.
    let has_exited = |container: &ContainerStatus| {
        container.name == CONTAINER
            && container.state.as_ref().is_some_and(|state| state.terminated.is_some())
    };
    let executor_has_exited = status.container_statuses.iter().flatten().any(has_exited);
    let containers = status.init_container_statuses.into_iter().chain(status.container_statuses).flatten();
    let mut states = containers.filter_map(|container| container.state);
    if executor_has_exited || matches!(status.phase.as_deref(), Some("Failed" | "Succeeded")) {
        let ended = states.filter_map(|state| state.terminated).find(|ended| ended.exit_code != 0);
        let (reason, message) =
            ended.map_or((status.reason, status.message), |ended| (ended.reason, ended.message));
        return Progress::Ended(format!("its pod has ended: {}", in_words(reason, message)));
    }
    let unscheduled = status
        .conditions
        .into_iter()
        .flatten()
        .find(|condition| condition.type_ == "PodScheduled" && condition.status == "False");
    let waiting = || states.find_map(|state| state.waiting).map(|waiting| (waiting.reason, waiting.message));
    let wait = unscheduled.map(|condition| (condition.reason, condition.message)).or_else(waiting);
    Progress::Underway(
        wait.map(|(reason, message)| format!("its pod is waiting: {}", in_words(reason, message))),
    )
}

#[tonic::async_trait]
impl Provider for Kubernetes {
    async fn start(&self, launch: &Launch) -> anyhow::Result<()> {
        self.secret.get_or_try_init(|| self.write_secret()).await?;
        self.api()
            .await?
            .create(&PostParams::default(), &self.pod(&launch.name)?)
            .await
            .map(drop)
            .map_err(plainly)
    }

    async fn stop(&self, launch: &Launch) -> anyhow::Result<()> {
        match self.api::<Pod>().await?.delete(&self.pod_name(&launch.name), &DeleteParams::default()).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
            deleted => deleted.map(drop).map_err(plainly),
        }
    }

    async fn list(&self) -> anyhow::Result<BTreeMap<String, Progress>> {
        let selector: Vec<_> =
            self.pool_labels().iter().map(|(key, value)| format!("{key}={value}")).collect();
        let mut page = ListParams::default().labels(&selector.join(",")).limit(PODS_IN_A_PAGE);
        let (api, mut found) = (self.api::<Pod>().await?, BTreeMap::new());
        let describe =
            |pod: Pod| Some((pod.metadata.labels.as_ref()?.get(EXECUTOR_LABEL)?.clone(), progress(pod)));
        loop {
            let pods = api.list(&page).await.map_err(plainly)?;
            let staying = pods.items.into_iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
            found.extend(staying.filter_map(describe));
            page.continue_token = pods.metadata.continue_.filter(|token| !token.is_empty());
            if page.continue_token.is_none() {
                return Ok(found);
            }
        }
    }
}
