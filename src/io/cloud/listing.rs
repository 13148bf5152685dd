//! Takes other programs' odd keys out of a listing, of which `object_store` would refuse the whole.

use quick_xml::Reader;
use quick_xml::events::Event;

/// The elements that stand for a file, and for a folder: in S3's and Google's XML, then in Azure's.
const FILES: [&str; 2] = ["Contents", "Blob"];
const FOLDERS: [&str; 2] = ["CommonPrefixes", "BlobPrefix"];
const NAMES: [&str; 3] = ["Key", "Prefix", "Name"];

/// The listing without the keys that are not `is_path`, or that end in a slash, by which consoles make a folder.
/// `None` if it has none, or is no listing, which its reader will then say.
pub(crate) fn without_foreign_keys(listing: &[u8], is_path: fn(&str) -> bool) -> Option<String> {
    let is_usable = |key: &str, is_folder| {
        let key = if is_folder { key.strip_suffix('/').unwrap_or(key) } else { key };
        !key.split('/').any(str::is_empty) && is_path(key)
    };
    let listing = std::str::from_utf8(listing).ok()?;
    // The reader does not count a byte order mark in its positions.
    let listing = listing.trim_start_matches('\u{feff}');
    let mut reader = Reader::from_str(listing);
    let mut kept = String::new();
    let mut copied = 0;
    loop {
        let start = reader.buffer_position() as usize;
        let element = match reader.read_event().ok()? {
            Event::Start(element) => element,
            Event::Eof => break,
            _ => continue,
        };
        let is_folder = FOLDERS.contains(&element.name().as_ref());
        if is_folder || FILES.contains(&element.name().as_ref()) {
            let entry = reader.read_text(element.name()).ok()?;
            if !name_in(&entry).is_some_and(|key| is_usable(&key, is_folder)) {
                kept.push_str(listing.get(copied..start)?);
                copied = reader.buffer_position() as usize;
            }
        }
    }
    (copied > 0).then_some(kept + listing.get(copied..)?)
}

fn name_in(entry: &str) -> Option<String> {
    let mut reader = Reader::from_str(entry);
    loop {
        match reader.read_event().ok()? {
            Event::Start(field) => {
                let text = reader.read_text(field.name()).ok()?;
                if NAMES.contains(&field.name().as_ref()) {
                    return Some(quick_xml::escape::unescape(&text).ok()?.into_owned());
                }
            }
            Event::Eof => return None,
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_keys_that_are_no_paths_go() {
        let file = |key: &str| format!("<Contents><Owner><Name>/</Name></Owner><Key>{key}</Key></Contents>");
        let folder = |key: &str| format!("<BlobPrefix><Name>{key}</Name></BlobPrefix>");
        let listing = |entries: String| format!("<List><Prefix>t/</Prefix>{entries}<Next>n</Next></List>");
        let is_path = |key: &str| object_store::path::Path::parse(key).is_ok();
        let ours = file("t/a&amp;b é") + &folder("t/files/");
        let foreign = ["t//x", "t/", "/t", "t/../x", "t/&#1;"].map(file).concat() + &folder("t//");
        assert_eq!(without_foreign_keys(listing(ours.clone()).as_bytes(), is_path), None);
        let mixed = format!("\u{feff}{}", listing(format!("{foreign}{ours}{foreign}")));
        assert_eq!(without_foreign_keys(mixed.as_bytes(), is_path), Some(listing(ours)));
    }
}
