//! What Kubernetes says about the pod behind a target. It is the present state, and is not stored.

use serde::{Deserialize, Serialize};

use super::UnixMs;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodStatus {
    pub node: Option<String>,
    pub created: UnixMs,
    /// When the engine's container last started, if it is running.
    pub started: Option<UnixMs>,
    pub is_ready: bool,
    pub is_terminating: bool,
    pub trouble: Option<PodTrouble>,
    pub last_exit: Option<ContainerExit>,
    /// The Deployment or other component that the pod belongs to. The name stays the same through a
    /// rollout, and is empty for a bare pod.
    pub owner: String,
    /// It is `None` for the pod of a GPU exporter.
    pub revision: Option<Revision>,
}

/// Why a pod is not running.
#[derive(Clone, Debug, PartialEq)]
pub enum PodTrouble {
    /// This holds the scheduler's explanation, which may be empty.
    Unschedulable(String),
    CrashLoop,
    ImagePull,
    /// This holds the kubelet's reason, such as `CreateContainerConfigError`.
    CannotStart(String),
}

/// How a container last ended.
#[derive(Clone, Debug, PartialEq)]
pub struct ContainerExit {
    pub is_out_of_memory: bool,
    pub code: Option<i32>,
    pub at: Option<UnixMs>,
}

/// The version of its owner's pod template that a pod was made from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Revision {
    pub image: String,
    /// The hash of the template. It is empty for a bare pod.
    pub template: String,
}

impl PodStatus {
    /// Says whether the pod is not ready yet, and nothing has gone wrong so far.
    pub fn is_starting(&self) -> bool {
        !self.is_ready && !self.has_failed()
    }

    pub fn has_failed(&self) -> bool {
        self.trouble.is_some() || self.last_exit.is_some()
    }
}

impl PodTrouble {
    /// The name that `kubectl get pods` or `kubectl describe pod` shows.
    pub fn reason(&self) -> &str {
        match self {
            Self::Unschedulable(_) => "Unschedulable",
            Self::CrashLoop => "CrashLoopBackOff",
            Self::ImagePull => "ImagePullBackOff",
            Self::CannotStart(reason) => reason,
        }
    }

    /// A clause such as "the pod cannot be scheduled".
    pub fn describe(&self) -> String {
        let reason = self.reason();
        match self {
            Self::Unschedulable(why) if why.is_empty() => "the pod cannot be scheduled".to_owned(),
            Self::Unschedulable(why) => format!("the pod cannot be scheduled ({why})"),
            Self::CrashLoop => format!("the container keeps exiting ({reason})"),
            Self::ImagePull => format!("the image cannot be pulled ({reason})"),
            Self::CannotStart(_) => format!("the container cannot be started ({reason})"),
        }
    }
}
