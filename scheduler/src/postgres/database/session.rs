//! Makes a new connection the same whatever defaults its server, database and role have.

use std::sync::OnceLock;

use tokio_postgres::Client;

use super::Refusal;

/// A stricter isolation fails commits that meet a renewal of the lease, and each timeout would end a term.
/// What is acknowledged must be durable, on synchronous replicas too.
const SETTINGS: &str = "SET statement_timeout = 0; SET default_transaction_isolation = 'read committed';
    SET exit_on_error = off; SET standard_conforming_strings = on;
    SELECT set_config(name, '0', false) FROM unnest(
        ARRAY['transaction_timeout', 'lock_timeout', 'idle_session_timeout', 'idle_in_transaction_session_timeout']
    ) AS name WHERE current_setting(name, true) IS NOT NULL;
    SELECT set_config('synchronous_commit',
        CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, false)";
const PATH: &str = "SELECT current_schema()::text, source FROM pg_settings WHERE name = 'search_path'";
/// The schemas that hold a cluster which may be this one, and whether each is on the path. The likeliest is first.
const CLUSTERS: &str = "SELECT schemaname::text, schemaname = ANY (current_schemas(false)) FROM pg_tables
    WHERE tablename = 'gangway_leader' AND (tableowner = current_user OR schemaname = current_schema())
    ORDER BY array_position(current_schemas(false), schemaname), schemaname LIMIT 1";

/// `schema` is where the tables are. The first connection finds it, and later ones keep to it.
pub async fn prepare(client: &Client, schema: &OnceLock<String>) -> anyhow::Result<()> {
    client.batch_execute(SETTINGS).await?;
    let schema = match schema.get() {
        Some(known) => known,
        None => {
            let found = find_schema(client).await?;
            schema.get_or_init(|| found)
        }
    };
    client.execute("SELECT set_config('search_path', quote_ident($1), false)", &[schema]).await?;
    Ok(())
}

/// A new schema at the front of the path, or a new default path, must not start a second, empty cluster.
async fn find_schema(client: &Client) -> anyhow::Result<String> {
    let path = client.query_one(PATH, &[]).await?;
    let (first, source): (Option<String>, &str) = (path.try_get(0)?, path.try_get(1)?);
    if let Some(cluster) = client.query_opt(CLUSTERS, &[]).await?.filter(|_| source != "client") {
        let (schema, is_on_the_path): (String, bool) = (cluster.try_get(0)?, cluster.try_get(1)?);
        if is_on_the_path {
            return Ok(schema);
        } else if source != "default" {
            return Err(Refusal(format!(
                "the schema `{schema}` holds a cluster, and the default `search_path` leaves it out\n\
                 hint: name that schema, or one for a new cluster, with `options=-csearch_path%3DNAME` in the URL"
            ))
            .into());
        }
    }
    first.ok_or_else(|| Refusal("`search_path` names no schema that this user may use".into()).into())
}
