//! Which connections a `Domain`'s memory works on.

use harness::{Result, assert_error, bind, connect_pair, pair};
use rdma_cm::{Access, Config, Error};

use crate::fixtures::{content, deliver, holding, new_domain};

harness::tests![
    another_domains_memory_is_refused_and_handed_back,
    no_stale_byte_crosses_between_connections,
    a_shared_domains_memory_works_on_each_connection,
    a_request_can_be_given_a_domain_until_it_has_one,
];

fn another_domains_memory_is_refused_and_handed_back() -> Result<()> {
    let (mut client, mut server) = pair(&Config::default(), 0, 0)?;
    let region = server.domain().region(8, Access::READ | Access::WRITE)?;
    let foreign = || holding(server.domain(), b"foreign!");
    for refusal in [
        client.post_send(foreign()?),
        client.post_recv(foreign()?),
        client.post_write(foreign()?, region.remote()),
        client.post_read(foreign()?, region.remote()),
    ] {
        let refusal = refusal.expect_err("it took a foreign buffer");
        assert!(refusal.to_string().contains("Config::domain"));
        assert_eq!(refusal.buffer.as_deref(), Some(&b"foreign!"[..]));
    }

    let shared = client.post_send(foreign()?.freeze());
    assert_error!(shared.map_err(Error::from), Error::InvalidInput(_));
    let gathered = client.post_send(vec![client.alloc(1)?, foreign()?]);
    assert_error!(gathered.map_err(Error::from), Error::InvalidInput(_));
    let scattered = client.post_recv_scattered(vec![client.alloc(1)?, foreign()?]);
    assert_error!(scattered.map_err(Error::from), Error::InvalidInput(_));
    deliver(&mut client, &mut server)?;
    deliver(&mut server, &mut client)
}

fn no_stale_byte_crosses_between_connections() -> Result<()> {
    let listener = bind(&Config::default())?;
    for _ in 0..3 {
        let (_client, server) =
            connect_pair(&listener, &Config::default(), |_| Ok(()), |_| Ok(()))?;
        let mut buffer = server.alloc(4096)?;
        buffer.set_len(4096)?;
        assert!(*buffer == [0; 4096]);
        buffer.fill(0xee);
    }
    Ok(())
}

fn a_shared_domains_memory_works_on_each_connection() -> Result<()> {
    let domain = new_domain()?;
    let listener = bind(&Config::default().domain(&domain))?;
    let connect = || connect_pair(&listener, &Config::default(), |_| Ok(()), |_| Ok(()));
    let (mut first, mut first_server) = connect()?;
    let (mut second, mut second_server) = connect()?;
    assert!(first_server.domain() == &domain && second_server.domain() == &domain);

    // What one connection receives goes out on the other without a copy.
    first_server.post_recv(domain.alloc(16)?)?;
    second.post_recv(second.alloc(16)?)?;
    first.send(b"pass it on")?;
    second_server.post_send(first_server.get_recv_completion()?.into_buffer())?;
    assert_eq!(second.get_recv_completion()?.data(), b"pass it on");

    let region = domain.region(2, Access::WRITE)?;
    first.post_write(holding(first.domain(), b"1")?, region.remote())?;
    second.post_write(holding(second.domain(), b"2")?, region.remote().slice(1..)?)?;
    deliver(&mut first, &mut first_server)?;
    drop((first, first_server));
    deliver(&mut second, &mut second_server)?;
    assert_eq!(content(&region)?, b"12");
    Ok(())
}

fn a_request_can_be_given_a_domain_until_it_has_one() -> Result<()> {
    let domain = new_domain()?;
    let (plain, shared) = (Config::default(), Config::default().domain(&domain));
    let (client, server) = connect_pair(
        &bind(&plain)?,
        &plain,
        |connector| {
            connector.alloc(1)?;
            assert_error!(connector.configure(&shared), Error::InvalidInput(_));
            Ok(())
        },
        |request| Ok(request.configure(&shared)?),
    )?;
    assert!(client.domain() != &domain && server.domain() == &domain);
    Ok(())
}
