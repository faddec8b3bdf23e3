mod messages;
mod strays;
