//! Decides who is an admin, who is a viewer and who is refused.

use serde::Serialize;

use super::Person;
use crate::store::access::UserRole;

#[derive(Serialize)]
pub struct Rules {
    pub(super) admin_groups: Vec<String>,
    pub(super) viewer_groups: Vec<String>,
    pub(super) viewer_domains: Vec<String>,
    pub(super) groups_claim: String,
}

impl Rules {
    pub fn admit_admins(&self) -> bool {
        !self.admin_groups.is_empty()
    }

    /// Returns `None` for someone who is refused.
    pub fn role_of(&self, person: &Person) -> Option<UserRole> {
        let is_in = |groups: &[String]| person.groups.iter().flatten().any(|group| groups.contains(group));
        if is_in(&self.admin_groups) {
            return Some(UserRole::Admin);
        }
        let has_verified_domain = person.email_verified == Some(true) && self.lists_domain_of(person);
        (is_in(&self.viewer_groups) || has_verified_domain).then_some(UserRole::Viewer)
    }

    /// Says why the person has no role. It names no group and no domain of the settings.
    pub fn reason_for_refusing(&self, person: &Person) -> &'static str {
        if self.lists_domain_of(person) {
            "the provider does not say that your e-mail address is verified"
        } else if !self.use_groups() {
            "you have no e-mail address in a domain that may use this server"
        } else if person.groups.is_none() {
            "the provider did not say which groups you are in"
        } else {
            "you are in none of the groups that may use this server"
        }
    }

    pub(super) fn use_groups(&self) -> bool {
        self.admit_admins() || !self.viewer_groups.is_empty()
    }

    /// Whether a claim that the person lacks could change their role.
    pub(super) fn need_more_claims(&self, person: &Person) -> bool {
        let lacks_email = !self.viewer_domains.is_empty() && !person.has_email_claims();
        (self.use_groups() && person.groups.is_none()) || (lacks_email && self.role_of(person).is_none())
    }

    fn lists_domain_of(&self, person: &Person) -> bool {
        let parts = person.email.as_deref().and_then(|address| address.rsplit_once('@'));
        parts.is_some_and(|(_, domain)| {
            self.viewer_domains.iter().any(|ours| ours.eq_ignore_ascii_case(domain))
        })
    }
}
