//! Decides which groups of a read each series belongs to.

use std::sync::Arc;

use crate::signal::{Facts, Label, Part, Read, Role, Split};
use crate::store::row::{Key, Scope};

/// What combining needs to know of a target.
#[derive(Clone, Debug, Default)]
pub struct Source {
    pub name: Label,
    pub facts: Arc<Facts>,
}

impl Source {
    pub fn is_replica(&self) -> bool {
        self.facts.role == Role::Replica
    }

    pub fn is_in(&self, read: &Read) -> bool {
        read.replica.as_deref().is_none_or(|name| name == &*self.name)
            && (read.by != Some(Split::Replica) || self.is_replica())
            && (read.only_replicas.is_empty() || read.only_replicas.iter().any(|name| name == &*self.name))
    }

    pub(super) fn routes_like(&self, other: &Self, read: &Read) -> bool {
        (read.by != Some(Split::Replica) || self.name == other.name)
            && (!tells_models_apart(read) || self.facts.models == other.facts.models)
    }

    pub(super) fn groups_of(&self, key: &Key, read: &Read) -> Vec<Label> {
        let signal = key.series.signal;
        let has_group = match read.by {
            Some(Split::Gpu) => signal.part() == Part::Gpu,
            Some(Split::Model) => !signal.describes_machine(),
            Some(Split::Replica | Split::Role) | None => true,
        };
        let per_model = tells_models_apart(read) && !signal.describes_machine();
        let other_readers = if per_model { Scope::Total } else { Scope::Model };
        if !has_group || key.scope == other_readers || !read.signals.contains(&signal) {
            return Vec::new();
        }
        let mut models = vec![Label::default()];
        if per_model {
            models = self.models_of(key);
            models.retain(|model| read.model.as_deref().is_none_or(|wanted| wanted == &**model));
        }
        let group = |model| match read.by {
            // The replicas of each role are combined apart, and `read::roles` names their group.
            None | Some(Split::Role) => Label::default(),
            Some(Split::Replica) => self.name.clone(),
            Some(Split::Model) => model,
            Some(Split::Gpu) => key.series.part.clone(),
        };
        models.into_iter().map(group).collect()
    }

    /// A series that names no model belongs to the target's only one. With several, the target's
    /// state is that of each, while its traffic cannot be attributed and stays under no name.
    fn models_of(&self, key: &Key) -> Vec<Label> {
        let served = &self.facts.models;
        let attributable = served.len() == 1 || (served.len() > 1 && key.series.signal.describes_state());
        if key.series.model.is_empty() && attributable {
            served.iter().map(|model| model.as_str().into()).collect()
        } else {
            vec![key.series.model.clone()]
        }
    }
}

fn tells_models_apart(read: &Read) -> bool {
    read.model.is_some() || read.by == Some(Split::Model)
}
