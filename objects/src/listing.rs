//! One page of a bucket's keys, each exactly as it is.

use object_store::list::PaginatedListResult;
use serde::Deserialize;

use crate::fault::Fault;

#[derive(Clone)]
pub struct Page {
    /// With each object's size. A folder's key ends with `/`.
    pub keys: Vec<(String, u64)>,
    pub next: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Answer {
    #[serde(default)]
    contents: Vec<Object>,
    #[serde(default)]
    common_prefixes: Vec<Folder>,
    #[serde(default)]
    is_truncated: bool,
    next_continuation_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Object {
    key: String,
    size: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Folder {
    prefix: String,
}

impl Page {
    /// From the answer of S3 or Google Cloud Storage.
    pub fn parse(xml: &str) -> Result<Page, Fault> {
        let answer = quick_xml::de::from_str::<Answer>(xml).ok().filter(|_| xml.contains("ListBucket"));
        let answer = answer.ok_or_else(|| Fault::unanswered("its answer is not a listing"))?;
        let next = answer.next_continuation_token.filter(|token| !token.is_empty());
        if answer.is_truncated && next.is_none() {
            return Err(Fault::new(
                "the store lists only the first keys, since it lacks ListObjectsV2".into(),
                false,
            ));
        }
        let objects = answer.contents.into_iter().map(|object| (object.key, object.size));
        let folders = answer.common_prefixes.into_iter().map(|folder| (folder.prefix, 0));
        Ok(Page { keys: objects.chain(folders).collect(), next })
    }
}

impl From<PaginatedListResult> for Page {
    fn from(PaginatedListResult { mut result, page_token }: PaginatedListResult) -> Page {
        result.extensions.remove().unwrap_or_else(|| {
            let objects = result.objects.into_iter().map(|object| (object.location.into(), object.size));
            let folders = result.common_prefixes.into_iter().map(|folder| (format!("{folder}/"), 0));
            Page { keys: objects.chain(folders).collect(), next: page_token }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_kept_as_they_are_and_half_a_listing_is_refused() {
        let page = |inner: &str| Page::parse(&format!("<ListBucketResult>{inner}</ListBucketResult>"));
        let listed = page("<Contents><Key> /a//&#x1;&amp; </Key><Size>3</Size></Contents>").unwrap();
        assert_eq!(listed.keys, [(" /a//\u{1}& ".to_owned(), 3)]);
        assert!(page("<IsTruncated>true</IsTruncated>").is_err());
        assert!(Page::parse("<html><body>Sign in</body></html>").is_err());
    }
}
