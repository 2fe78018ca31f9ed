use std::io::Write;
use std::sync::Arc;

use super::mapping::Mapping;
use super::*;

const PAGE: usize = 4096;

async fn pair(pages: usize, allowance: &Allowance) -> (Writer, Arc<Reader>) {
    let door = Door::open().unwrap();
    let writer = Writer::offer(&door.name, pages * PAGE, allowance.clone());
    let writer = writer.await.unwrap();
    let reader = door.accept(&writer.secret).unwrap();
    (writer, reader)
}

#[tokio::test]
async fn a_loan_keeps_its_bytes_while_others_come_and_go_and_after_the_writer() {
    let (writer, reader) = pair(64, &Allowance::new(u64::MAX)).await;
    let mut loans = Vec::new();
    for round in 0..2000_usize {
        let bytes = vec![round as u8; 1 + round * 7919 % (5 * PAGE)];
        let (head, tail) = bytes.split_at(bytes.len() / 3);
        let range = writer
            .lend(&[head, tail])
            .expect("returned ranges are reused");
        loans.push((reader.borrow(range).unwrap(), bytes));
        if loans.len() > 5 {
            let (loan, bytes) = loans.swap_remove(round * 31 % 6);
            assert_eq!(loan.as_ref(), bytes);
        }
        writer.take_back(&reader.take_returned());
    }
    drop((writer, reader));
    assert!(loans.iter().all(|(loan, bytes)| loan.as_ref() == bytes));
}

#[tokio::test]
async fn a_return_that_comes_twice_does_not_free_a_later_loan() {
    let (writer, reader) = pair(2, &Allowance::new(u64::MAX)).await;
    drop(reader.borrow(writer.lend(&[b"first"]).unwrap()));
    let returned = reader.take_returned();
    writer.take_back(&returned);
    let second = reader.borrow(writer.lend(&[b"second"]).unwrap()).unwrap();
    writer.take_back(&returned);
    writer.lend(&[b"third"]).unwrap();
    assert_eq!(second.as_ref(), b"second");
}

#[tokio::test]
async fn writers_stay_within_their_size_and_their_common_allowance() {
    let allowance = Allowance::new(5 * PAGE as u64);
    let (first, second) = (pair(4, &allowance).await, pair(4, &allowance).await);
    assert_eq!(first.0.lend(&[&[1; 4 * PAGE + 1]]), None);
    assert!(first.0.lend(&[&[1; 4 * PAGE]]).is_some());
    assert_eq!(second.0.lend(&[&[2; 2 * PAGE]]), None);
    let (writer, reader) = first;
    drop(reader);
    writer.reader_gone().await;
    drop(writer);
    assert_eq!(allowance.left(), 5 * PAGE as u64);
    assert!(second.0.lend(&[&[2; 2 * PAGE]]).is_some());
}

#[tokio::test]
async fn a_door_takes_only_the_memory_that_came_with_the_secret() {
    let (door, allowance) = (Door::open().unwrap(), Allowance::new(u64::MAX));
    let name = door.name;
    let offer = || Writer::offer(&name, PAGE, allowance.clone());
    let (other, expected) = (offer().await.unwrap(), offer().await.unwrap());
    other.lend(&[b"theirs"]).unwrap();
    let range = expected.lend(&[b"ours"]).unwrap();
    let reader = door.accept(&expected.secret).unwrap();
    assert_eq!(reader.borrow(range).unwrap().as_ref(), b"ours");
    let range = 0..PAGE as u64 + 1;
    assert!(reader.borrow(Lent { loan: 9, range }).is_none());
    assert!(offer().await.is_err(), "the door has closed");
    assert!(Door::open().unwrap().accept(&expected.secret).is_err());
}

#[test]
fn whoever_holds_the_file_can_neither_shrink_it_nor_write_to_it() {
    let (_mapping, mut file) = Mapping::create(PAGE).unwrap();
    assert!(file.set_len(0).is_err() && file.write(b"x").is_err());
    assert!(Mapping::open(&file).is_ok());
    assert!(Mapping::open(&std::fs::File::open("Cargo.toml").unwrap()).is_err());
}
