mod authentication;
mod descriptors;
mod messages;
mod placement;
mod shrink;
mod store;
