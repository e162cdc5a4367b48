//! Which provider is chosen, and what is said when it cannot be used.

use std::net::Ipv4Addr;
use std::{env, fs, process};

use harness::{Child, Result, assert_error, ip, skip};
use rdma_cm::{Config, Connector, Error, Listener, Provider, Transport, devices};

harness::tests![
    devices_lists_what_the_kernel_has,
    the_environment_chooses_and_the_config_overrules,
    an_address_on_no_device_is_an_error_that_names_the_remedy,
    a_missing_library_is_an_error_that_names_the_remedy,
    ; peers: report_choice, go_without_library
];

fn kernel_devices() -> Vec<String> {
    let entries = fs::read_dir("/sys/class/infiniband")
        .into_iter()
        .flatten()
        .flatten();
    entries
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .collect()
}

fn devices_lists_what_the_kernel_has() -> Result<()> {
    let (listed, mut expected) = (devices()?, kernel_devices());
    let mut names: Vec<_> = listed.iter().map(|device| device.name()).collect();
    names.sort();
    expected.sort();
    assert_eq!(names, expected);

    let tested = harness::device()?;
    assert_eq!(
        listed.contains(&tested),
        tested.provider() == Provider::Verbs
    );
    assert!(tested.addresses()?.contains(&ip()));
    Ok(())
}

fn report_choice(_: &[String]) -> Result<()> {
    let forced = Config::default().provider(Provider::Soft);
    assert_eq!(
        Listener::bind("127.0.0.1:0", &forced)?.provider(),
        Provider::Soft
    );
    match Provider::detect() {
        Ok(provider) => println!("{provider}"),
        Err(error) => println!("{error}"),
    }
    Ok(())
}

fn the_environment_chooses_and_the_config_overrules() -> Result<()> {
    let by_default = if kernel_devices().is_empty() {
        "soft"
    } else {
        "verbs"
    };
    let refusal = r#"RDMA_CM_PROVIDER: "tcp" is no provider; use verbs or soft"#;
    for (value, expected) in [
        ("", by_default),
        ("soft", "soft"),
        (" Verbs\n", "verbs"),
        ("tcp", refusal),
    ] {
        let mut child = Child::spawn(harness::peer(report_choice)?.env("RDMA_CM_PROVIDER", value))?;
        assert_eq!(child.line()?, expected);
    }
    Ok(())
}

fn an_address_on_no_device_is_an_error_that_names_the_remedy() -> Result<()> {
    let devices = devices()?;
    if !devices.is_empty()
        && devices
            .iter()
            .all(|device| device.transport() == Transport::Iwarp)
    {
        return skip("iWARP devices serve loopback");
    }
    let config = Config::default().provider(Provider::Verbs);
    let ours = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    for outcome in [
        Listener::bind("127.0.0.1:0", &config).map(drop),
        Connector::resolve(ours.local_addr()?, &config).map(drop),
    ] {
        if let Err(Error::NoLibrary(cause)) = outcome {
            return skip(format!("rdma-core is not installed: {cause}"));
        }
        let text = assert_error!(outcome, Error::NoDevice(_));
        assert!(text.contains("RDMA_CM_PROVIDER=soft"), "{text}");
        assert!(
            devices.iter().all(
                |device| text.contains(device.name()) || device.addresses().unwrap().is_empty()
            ),
            "{text}"
        );
    }
    Ok(())
}

fn go_without_library(_: &[String]) -> Result<()> {
    // With a device present, the default must not fall back to TCP either.
    let config = match kernel_devices().is_empty() {
        true => Config::default().provider(Provider::Verbs),
        false => Config::default(),
    };
    assert_error!(
        Listener::bind(harness::address(), &config),
        Error::NoLibrary(_)
    );
    let text = assert_error!(
        Connector::resolve(harness::address(), &config),
        Error::NoLibrary(_)
    );
    assert!(
        text.contains("librdmacm.so.1") && text.contains("install rdma-core"),
        "{text}"
    );
    Listener::bind("127.0.0.1:0", &config.provider(Provider::Soft))?;
    Ok(())
}

fn a_missing_library_is_an_error_that_names_the_remedy() -> Result<()> {
    if cfg!(feature = "rdma-sys") {
        return skip("the libraries are linked");
    }
    // The loader stops at the first file of that name, even if it cannot load it.
    let folder = env::temp_dir().join(format!("rdma-no-library-{}", process::id()));
    fs::create_dir(&folder)?;
    fs::write(folder.join("librdmacm.so.1"), "")?;
    let mut command = harness::peer(go_without_library)?;
    let status = command
        .env("LD_LIBRARY_PATH", &folder)
        .env_remove("RDMA_CM_PROVIDER")
        .status();
    fs::remove_dir_all(&folder)?;
    assert!(status?.success());
    Ok(())
}
