//! What the provider says about the person who signed in.

use serde_json::Value;

const MAX_NAME_CHARACTERS: usize = 100;

/// A field is `None` if the provider did not send that claim.
pub struct Person {
    pub issuer: String,
    pub subject: String,
    pub groups: Option<Vec<String>>,
    pub(super) email: Option<String>,
    pub(super) email_verified: Option<bool>,
    user_name: Option<String>,
}

impl Person {
    /// Reads the claims of an ID token or of the userinfo route, which must have been verified.
    pub(super) fn from_claims(claims: &Value, groups_claim: &str) -> Self {
        let text =
            |name: &str| claims[name].as_str().filter(|text| !text.trim().is_empty()).map(str::to_owned);
        let groups = match &claims[groups_claim] {
            Value::Array(groups) => {
                Some(groups.iter().filter_map(Value::as_str).map(str::to_owned).collect())
            }
            // Some providers send a person's only group without a list.
            Value::String(group) => Some(vec![group.clone()]),
            _ => None,
        };
        Self {
            issuer: text("iss").unwrap_or_default(),
            subject: text("sub").unwrap_or_default(),
            groups,
            email: text("email"),
            email_verified: claims["email_verified"].as_bool(),
            user_name: text("preferred_username").or_else(|| text("name")),
        }
    }

    /// Takes what is missing from `other`.
    pub(super) fn complete_from(&mut self, other: Self) {
        // These two are taken together, so that one address cannot pass as verified because another is.
        if !self.has_email_claims() && other.email.is_some() {
            self.email = other.email;
            self.email_verified = other.email_verified;
        }
        self.groups = self.groups.take().or(other.groups);
        self.user_name = self.user_name.take().or(other.user_name);
    }

    pub(super) fn has_email_claims(&self) -> bool {
        self.email.is_some() && self.email_verified.is_some()
    }

    pub(super) fn has_name(&self) -> bool {
        self.email.is_some() || self.user_name.is_some()
    }

    /// Returns one short line for the pages. It identifies nobody: only the issuer and the subject do.
    pub fn name(&self) -> String {
        let name = self.email.as_ref().or(self.user_name.as_ref()).unwrap_or(&self.subject);
        name.trim().chars().filter(|letter| !letter.is_control()).take(MAX_NAME_CHARACTERS).collect()
    }
}
