fn main() {
    // `sqlx::migrate!` embeds the files, but cannot see that one was added.
    println!("cargo:rerun-if-changed=../../migrations");
}
