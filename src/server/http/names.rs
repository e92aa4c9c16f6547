//! From what a person typed to an account or a list, and from accounts to their handles.

use axum::{Json, response::IntoResponse};
use futures_util::future::{OptionFuture, join_all};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Api, Call, Reply, error::ApiError, request::parameters};
use crate::{
    graph::{Did, Flags, ListUri, Subject},
    source::accounts::handles::Identity,
    typed::{Name, Typed},
};

const MOST_NAMED: usize = 100;

impl Api {
    /// The account or the list that a parameter names, if it is given.
    pub(super) async fn subject(
        &self,
        field: &str,
        typed: Option<&str>,
    ) -> Result<Option<Subject>, ApiError> {
        let Some(typed) = typed else { return Ok(None) };
        let Typed { account, list } =
            typed.parse().map_err(|cause| ApiError::invalid(field, cause))?;
        let did = match account {
            Name::Did(did) => did,
            Name::Handle(handle) => {
                let handles = self
                    .handles
                    .as_ref()
                    .ok_or_else(|| ApiError::turned_off("handles", "--directory"))?;
                let unknown = format!(
                    "no account was found with the handle {handle}. Check its spelling, or paste the account's DID"
                );
                let did = handles.did_of(&handle).await;
                let did = did.map_err(|cause| {
                    ApiError::unavailable(format!("could not look up {handle}: {cause}; try again"))
                })?;
                did.ok_or_else(|| ApiError::invalid(field, unknown))?
            }
        };
        Ok(Some(match list {
            Some(rkey) => Subject::List(ListUri::new(&did, &rkey)),
            None => Subject::Account(did),
        }))
    }

    /// A list or a post stands for its author.
    pub(super) async fn account(
        &self,
        field: &str,
        typed: Option<&str>,
    ) -> Result<Option<Did>, ApiError> {
        Ok(self.subject(field, typed).await?.map(|subject| match subject {
            Subject::Account(did) => did,
            Subject::List(list) => list.owner(),
        }))
    }

    pub(super) async fn list(&self, typed: Option<&str>) -> Result<Option<ListUri>, ApiError> {
        match self.subject("list", typed).await? {
            Some(Subject::Account(_)) => Err(ApiError::invalid(
                "list",
                "that is an account. Paste a list's bsky.app link, or its at:// URI",
            )),
            Some(Subject::List(list)) => Ok(Some(list)),
            None => Ok(None),
        }
    }
}

pub fn given<T>(field: &str, value: Option<T>) -> Result<T, ApiError> {
    value.ok_or_else(|| ApiError::invalid(field, "missing"))
}

#[derive(Deserialize, Serialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ResolveQuery {
    pub handle: String,
}

#[derive(Deserialize, Serialize, ToSchema)]
pub struct Resolved {
    pub did: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    list: Option<String>,
}

/// The DID, and the list if any, behind a handle, a link, or whatever else names an account.
#[utoipa::path(get, path = "/v1/resolve", params(ResolveQuery), responses((status = 200, body = inline(Resolved))),
    security(("token" = ["check"]), ("token" = ["investigate"])))]
pub async fn resolve(Call { api, head, .. }: Call) -> Reply {
    let ResolveQuery { handle } = parameters(&head.uri)?;
    let reply = match given("handle", api.subject("handle", Some(&handle)).await?)? {
        Subject::Account(did) => Resolved { did: did.to_string(), list: None },
        Subject::List(list) => {
            Resolved { did: list.owner().to_string(), list: Some(list.to_string()) }
        }
    };
    Ok(Json(reply).into_response())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct NamesQuery {
    #[serde(default)]
    #[param(value_type = Vec<String>, max_items = 100)]
    did: Vec<Did>,
}

#[derive(Deserialize, Serialize, ToSchema)]
pub struct Names {
    #[schema(inline)]
    pub accounts: Vec<Named>,
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Named {
    pub did: String,
    /// Null if it has none that can be verified.
    pub handle: Option<String>,
    pub status: String,
    /// The directory or the handle's domain did not answer, so it may have a handle after all.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lookup_failed: bool,
}

/// Up to 100 accounts' statuses, and their handles where those can be verified.
#[utoipa::path(get, path = "/v1/names", params(NamesQuery), responses((status = 200, body = inline(Names))),
    security(("token" = ["check"]), ("token" = ["investigate"])))]
pub async fn names(Call { api, head, .. }: Call) -> Reply {
    let NamesQuery { did: dids } = parameters(&head.uri)?;
    if dids.len() > MOST_NAMED {
        return Err(ApiError::too_large("100 accounts"));
    }
    let statuses = api.sieve.enter(Flags::NONE.into()).await?.statuses(&dids).await?;
    let identify =
        |did| OptionFuture::from(api.handles.as_ref().map(|handles| handles.identity_of(did)));
    let identities = join_all(dids.iter().map(identify)).await;
    let mut accounts = Vec::new();
    for ((did, status), identity) in dids.iter().zip(statuses).zip(identities) {
        let lookup_failed = matches!(identity, Some(Err(_)));
        let handle = match identity {
            Some(Ok(Identity::Account(_, handle))) => handle.map(|handle| handle.to_string()),
            _ => None,
        };
        accounts.push(Named {
            did: did.to_string(),
            handle,
            status: status.name().into(),
            lookup_failed,
        });
    }
    Ok(Json(Names { accounts }).into_response())
}
