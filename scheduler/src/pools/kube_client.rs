//! Reaches Kubernetes' API server as kubectl would.

use std::time::Duration;

use anyhow::Context as _;
use hyper_util::client::proxy::matcher::Matcher;
use kube::config::{AuthInfo, Cluster, Context, ExecAuthCluster, Kubeconfig};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tonic::transport::Uri;

const PATIENCE: Duration = Duration::from_secs(60);

pub async fn connect() -> anyhow::Result<kube::Client> {
    let mut config = match Kubeconfig::read().ok().and_then(current) {
        Some((context, cluster, user)) => configure(context, cluster, user)?,
        None => kube::Config::infer().await?,
    };
    // By default it waits for ever, and the whole pool with it.
    config.read_timeout = Some(PATIENCE);
    Ok(kube::Client::try_from(config)?)
}

fn current(file: Kubeconfig) -> Option<(Context, Cluster, AuthInfo)> {
    let name = file.current_context?;
    let context = file.contexts.into_iter().find(|context| context.name == name)?.context?;
    let cluster = file.clusters.into_iter().find(|cluster| cluster.name == context.cluster)?.cluster?;
    let user = file.auth_infos.into_iter().find(|user| Some(&user.name) == context.user.as_ref());
    Some((context, cluster, user.and_then(|user| user.auth_info).unwrap_or_default()))
}

/// kube's own way holds `no_proxy` against the proxy's address and not the server's, and fails on a stray comma.
fn configure(context: Context, cluster: Cluster, mut user: AuthInfo) -> anyhow::Result<kube::Config> {
    // This reads the CA, wherever it is kept.
    let whole = ExecAuthCluster::try_from(&cluster)?;
    let certificates = |pem: &Vec<u8>| {
        CertificateDer::pem_slice_iter(pem).map(|der| der.map(|der| der.to_vec())).collect::<Result<_, _>>()
    };
    let mut config = kube::Config::new(cluster.server.context("the kubeconfig names no server")?.parse()?);
    config.root_cert = whole.certificate_authority_data.as_ref().map(certificates).transpose()?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
    config.tls_server_name = cluster.tls_server_name;
    config.default_namespace = context.namespace.unwrap_or(config.default_namespace);
    if let Some(plugin) = user.exec.as_mut().filter(|plugin| plugin.provide_cluster_info) {
        plugin.cluster = Some(whole);
    }
    config.auth_info = user;
    let proxy = cluster.proxy_url.filter(|url| !url.is_empty()).or_else(|| proxy_for(&config.cluster_url));
    let with_scheme = |url: String| if url.contains("://") { url } else { format!("http://{url}") };
    config.proxy_url = proxy.map(|url| with_scheme(url).parse()).transpose()?;
    Ok(config)
}

fn proxy_for(server: &Uri) -> Option<String> {
    let variable = |name: &str| {
        [name, &name.to_lowercase()].into_iter().flat_map(std::env::var).find(|value| !value.is_empty())
    };
    let (proxy, exempt) = (variable("HTTPS_PROXY")?, variable("NO_PROXY").unwrap_or_default());
    // kubectl also takes `HOST:PORT` and `*.DOMAIN`, which the matcher does not.
    let port = format!(":{}", server.port_u16().unwrap_or(443));
    let exempt: Vec<_> = exempt.split(',').map(|entry| entry.trim().trim_end_matches(&port)).collect();
    let matcher = Matcher::builder().https(&proxy).no(exempt.join(",").replace("*.", ".")).build_lossy();
    matcher.intercept(server).map(|_| proxy)
}
