//! The two halves of the flow: sending a browser to the provider, and checking what it comes back with.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow, ensure};
use openidconnect::core::{
    CoreAuthDisplay, CoreAuthPrompt, CoreAuthenticationFlow, CoreClientAuthMethod, CoreErrorResponseType,
    CoreGenderClaim, CoreJsonWebKey, CoreJsonWebKeySet, CoreJweContentEncryptionAlgorithm,
    CoreJwsSigningAlgorithm, CoreProviderMetadata, CoreRevocableToken, CoreRevocationErrorResponse,
    CoreTokenIntrospectionResponse, CoreTokenType,
};
use openidconnect::{
    AdditionalClaims, AuthType, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EmptyExtraTokenFields,
    EndpointMaybeSet, EndpointNotSet, EndpointSet, IdTokenFields, Nonce, OAuth2TokenResponse,
    PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, RequestTokenError, Scope, StandardErrorResponse,
    StandardTokenResponse, SubjectIdentifier, UserInfoClaims,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::attempts::Attempts;
use super::http::Http;
use super::{ATTEMPT_LIFETIME, Attempt, Person, Rules};
use crate::signal::UnixMs;
use crate::store::access::Secret;

pub const METADATA_PATH: &str = "/.well-known/openid-configuration";
/// No more than this of the provider's own words is shown or logged.
const MAX_ERROR_CHARACTERS: usize = 300;

/// The claims that OpenID Connect does not define, of which one holds the groups.
#[derive(Clone, Debug, Deserialize, Serialize)]
struct OtherClaims(HashMap<String, Value>);

impl AdditionalClaims for OtherClaims {}

// These two are the library's `CoreTokenResponse` and `CoreClient`, with `OtherClaims`.
type Tokens = StandardTokenResponse<
    IdTokenFields<
        OtherClaims,
        EmptyExtraTokenFields,
        CoreGenderClaim,
        CoreJweContentEncryptionAlgorithm,
        CoreJwsSigningAlgorithm,
    >,
    CoreTokenType,
>;
type Client = openidconnect::Client<
    OtherClaims,
    CoreAuthDisplay,
    CoreGenderClaim,
    CoreJweContentEncryptionAlgorithm,
    CoreJsonWebKey,
    CoreAuthPrompt,
    StandardErrorResponse<CoreErrorResponseType>,
    Tokens,
    CoreTokenIntrospectionResponse,
    CoreRevocableToken,
    CoreRevocationErrorResponse,
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;

pub struct Provider {
    /// The issuer's URL, with no trailing slash.
    pub issuer: String,
    pub rules: Rules,
    /// This changes whenever the settings that decide who gets in do.
    pub settings_hash: Vec<u8>,
    pub(super) client_id: ClientId,
    pub(super) client_secret: ClientSecret,
    /// The scopes to ask for besides `openid`. If there are none, the usual ones are asked for.
    pub(super) scopes: Vec<String>,
    pub(super) http: Http,
    pub(super) attempts: Attempts,
}

pub struct SignInRequest<'a> {
    /// The secret in the browser's cookie.
    pub browser: &'a Secret,
    pub redirect_uri: &'a str,
    /// The page to show afterwards.
    pub destination: &'a str,
    /// Makes the provider ask who the person is, even if it remembers them.
    pub other_account: bool,
}

/// The query with which the provider sends the browser back.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Callback {
    state: String,
    code: Option<String>,
    iss: Option<String>,
    error: Option<String>,
    error_description: Option<String>,
}

/// Neither text holds a secret or a token.
pub enum Failure {
    /// The provider cannot be reached or understood. The text names addresses, so it is only for the log.
    Unavailable(anyhow::Error),
    /// The provider said no, or its answer failed a check. The text may be shown to the person.
    Rejected(anyhow::Error),
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::Unavailable(error)
    }
}

impl Provider {
    /// Returns the provider's page to which the browser must go.
    pub async fn begin(&self, request: &SignInRequest<'_>, now: UnixMs) -> Result<Url, Failure> {
        let metadata = self.metadata().await?;
        let scopes = self.scopes_for(&metadata);
        let client = self.client(metadata, request.redirect_uri)?;
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let mut authorization = client
            .authorize_url(
                CoreAuthenticationFlow::AuthorizationCode,
                CsrfToken::new_random,
                Nonce::new_random,
            )
            .add_scopes(scopes)
            .set_pkce_challenge(challenge);
        if request.other_account {
            authorization = authorization.add_prompt(CoreAuthPrompt::Login);
        }
        let (url, state, nonce) = authorization.url();
        let attempt = Attempt {
            destination: request.destination.to_owned(),
            state: state.into_secret(),
            browser_hash: request.browser.hash(),
            nonce,
            verifier,
            expires: now + ATTEMPT_LIFETIME,
        };
        self.attempts.add(attempt, now);
        Ok(url)
    }

    /// Returns `None` unless this browser began a sign-in with that state, and has not come back before.
    pub fn take_attempt(&self, callback: &Callback, browser: &Secret, now: UnixMs) -> Option<Attempt> {
        self.attempts.take(&callback.state, &browser.hash(), now)
    }

    /// Finds out who signed in. `redirect_uri` is the one with which the attempt began.
    pub async fn finish(
        &self,
        attempt: Attempt,
        callback: Callback,
        redirect_uri: &str,
    ) -> Result<Person, Failure> {
        let code = self.code_in(callback).map_err(Failure::Rejected)?;
        let metadata = self.metadata().await?;
        let keys: CoreJsonWebKeySet = self.http.get_json(metadata.jwks_uri().as_str()).await?;
        let client = self.client(metadata.set_jwks(keys), redirect_uri)?;
        let tokens = self.exchange(&client, code, attempt.verifier).await?;
        let mut person = self.verify(&client, &tokens, &attempt.nonce).map_err(Failure::Rejected)?;

        let decides_role = self.rules.need_more_claims(&person);
        if client.user_info_url().is_some() && (decides_role || !person.has_name()) {
            match self.user_info(&client, &tokens, person.subject.clone()).await {
                Ok(more) => person.complete_from(more),
                Err(error) if decides_role => return Err(Failure::Unavailable(error)),
                Err(error) => tracing::debug!("a person's name is not known: {:?}", format!("{error:#}")),
            }
        }
        Ok(person)
    }

    /// The library's own discovery is not used, because it refuses an issuer that was typed with a trailing
    /// slash that the provider lacks, or the reverse. Tokens must still name the issuer exactly as here.
    async fn metadata(&self) -> Result<CoreProviderMetadata> {
        let url = format!("{}{METADATA_PATH}", self.issuer);
        let metadata: CoreProviderMetadata = self.http.get_json(&url).await?;
        let named = metadata.issuer().as_str();
        ensure!(self.is_issuer(named), "{url} names another issuer, {named}; set --oidc-issuer to that");
        Ok(metadata)
    }

    fn is_issuer(&self, named: &str) -> bool {
        Url::parse(named).is_ok_and(|url| url.as_str().trim_end_matches('/') == self.issuer)
    }

    fn client(&self, metadata: CoreProviderMetadata, redirect_uri: &str) -> Result<Client> {
        let lacks_basic = metadata
            .token_endpoint_auth_methods_supported()
            .is_some_and(|methods| !methods.contains(&CoreClientAuthMethod::ClientSecretBasic));
        let auth_type = if lacks_basic { AuthType::RequestBody } else { AuthType::BasicAuth };
        let redirect_uri = RedirectUrl::new(redirect_uri.to_owned())
            .context("this server does not know its own address; set --public-url")?;
        let client = Client::from_provider_metadata(
            metadata,
            self.client_id.clone(),
            Some(self.client_secret.clone()),
        );
        Ok(client.set_auth_type(auth_type).set_redirect_uri(redirect_uri))
    }

    fn scopes_for(&self, metadata: &CoreProviderMetadata) -> Vec<Scope> {
        let mut scopes = self.scopes.clone();
        if scopes.is_empty() {
            scopes = vec!["email".to_owned(), "profile".to_owned()];
            // Some providers send groups only for this scope, and others refuse a scope that they do not know.
            let mut offered = metadata.scopes_supported().into_iter().flatten();
            if self.rules.use_groups() && offered.any(|scope| scope.as_str() == "groups") {
                scopes.push("groups".to_owned());
            }
        }
        // The library adds `openid` itself.
        scopes.into_iter().filter(|scope| scope != "openid").map(Scope::new).collect()
    }

    fn code_in(&self, callback: Callback) -> Result<AuthorizationCode> {
        ensure!(
            callback.iss.as_deref().is_none_or(|named| self.is_issuer(named)),
            "the answer came from another issuer than this server's provider"
        );
        if let Some(error) = callback.error {
            let detail = callback.error_description.map(|text| format!(", {text}")).unwrap_or_default();
            return Err(anyhow!(
                "the provider did not sign you in: {}",
                shortened(&format!("{error}{detail}"))
            ));
        }
        callback.code.map(AuthorizationCode::new).context("the provider's answer held no code")
    }

    async fn exchange(
        &self,
        client: &Client,
        code: AuthorizationCode,
        verifier: PkceCodeVerifier,
    ) -> Result<Tokens, Failure> {
        let request = client.exchange_code(code).context("the provider names no token endpoint")?;
        match request.set_pkce_verifier(verifier).request_async(&self.http).await {
            Ok(tokens) => Ok(tokens),
            // The reply's description is left out, because it may repeat the code or the client's secret.
            Err(RequestTokenError::ServerResponse(reply)) => {
                let remedy = match reply.error() {
                    CoreErrorResponseType::InvalidClient | CoreErrorResponseType::UnauthorizedClient => {
                        "an admin should check --oidc-client-id and --oidc-client-secret"
                    }
                    _ => "try again",
                };
                let reason = shortened(reply.error().as_ref());
                Err(Failure::Rejected(anyhow!("the provider refused to issue a token ({reason}); {remedy}")))
            }
            Err(error) => {
                Err(Failure::Unavailable(anyhow::Error::new(error).context("the token endpoint failed")))
            }
        }
    }

    /// Makes the checks of OpenID Connect Core, section 3.1.3.7. The library checks the signature, the issuer,
    /// the audiences, the expiry and the nonce, and leaves the authorized party to its caller.
    fn verify(&self, client: &Client, tokens: &Tokens, nonce: &Nonce) -> Result<Person> {
        let token = tokens.extra_fields().id_token().context("the provider sent no ID token")?;
        let verifier = client.id_token_verifier();
        let claims = token.claims(&verifier, nonce).context("the provider's ID token was refused")?;
        ensure!(
            claims.authorized_party().is_none_or(|party| *party == self.client_id),
            "the provider's ID token was issued to another client"
        );
        let person = Person::from_claims(&serde_json::to_value(claims)?, &self.rules.groups_claim);
        ensure!(!person.subject.is_empty(), "the provider's ID token names no subject");
        Ok(person)
    }

    /// The library refuses a reply about another subject.
    async fn user_info(&self, client: &Client, tokens: &Tokens, subject: String) -> Result<Person> {
        let request =
            client.user_info(tokens.access_token().clone(), Some(SubjectIdentifier::new(subject)))?;
        let claims: UserInfoClaims<OtherClaims, CoreGenderClaim> =
            request.request_async(&self.http).await.context("the userinfo endpoint failed")?;
        Ok(Person::from_claims(&serde_json::to_value(claims)?, &self.rules.groups_claim))
    }
}

fn shortened(text: &str) -> String {
    text.chars().take(MAX_ERROR_CHARACTERS).collect()
}
