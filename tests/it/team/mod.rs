//! Access, managing endpoints and deployment.
