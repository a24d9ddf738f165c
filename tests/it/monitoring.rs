//! The Prometheus rules and the Grafana dashboard in `deploy`.

use crate::support::daemon::Home;
use crate::support::process::{Process, stdout_of};
use crate::support::servers::Prometheus;
use crate::support::workload::workload;
use crate::support::{repository, wait_until};
use regex::Regex;
use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

fn shipped(path: &str) -> String {
    fs::read_to_string(repository("deploy").join(path)).unwrap()
}

#[test]
fn each_alert_fires_for_its_trouble_and_not_otherwise() {
    let cases = repository("tests/prometheus-rules.yml");
    stdout_of(Command::new("promtool").args(["test", "rules"]).arg(cases));
}

#[test]
fn the_dashboards_rates_span_four_scrapes() {
    let seconds = |text: &str| text.strip_suffix('s').unwrap().parse::<u32>().unwrap();
    let dashboard: serde_json::Value =
        serde_json::from_str(&shipped("grafana/offcpud.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    let targets = panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let rates: Vec<_> =
        targets.filter(|it| it["expr"].as_str().unwrap().contains("rate(")).collect();
    assert!(rates.len() >= 8);
    for job in ["prometheus/prometheus.yml", "prometheus/kubernetes.yml"].map(shipped) {
        let scrape = job.lines().find_map(|line| line.trim().strip_prefix("scrape_interval: "));
        for rate in &rates {
            // Grafana's $__rate_interval is at least four times the query's "Min step", or else
            // the data source's scrape interval, which is 15 s unless someone sets it.
            let window = 4 * seconds(rate["interval"].as_str().unwrap_or("15s"));
            assert!(window >= 4 * seconds(scrape.unwrap()), "{rate}");
        }
    }
}

#[test]
fn every_dashboard_query_and_every_rule_finds_data_of_a_real_daemon() {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let shop = Process::spawn(workload("shop").arg(directory.path()).arg("180"));
    let home = Home::new("[capture]\ninterval = \"1s\"");
    let daemon = home.watch(&shop);
    let config = shipped("prometheus/prometheus.yml").replace("30s", "500ms");
    let prometheus = Prometheus::start(&config.replace("9747", &daemon.http.0.to_string()));

    let dashboard: serde_json::Value =
        serde_json::from_str(&shipped("grafana/offcpud.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    let targets = panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    for query in targets.map(|target| target["expr"].as_str().unwrap()) {
        let query = query.replace("$__rate_interval", "1m");
        let query = query.replace("$instance", ".+").replace("$cgroup", ".+");
        wait_until(&format!("{query} has a value"), || {
            prometheus.query(&query).is_some_and(|(_, value)| value.is_finite())
        });
    }

    let page = daemon.http.get("/metrics").text();
    let text = shipped("prometheus/rules.yml") + &dashboard["templating"].to_string();
    let metric = Regex::new(r"[ (](offcpud_\w+?)(_bucket)?\b").unwrap();
    let names: BTreeSet<_> = metric.captures_iter(&text).map(|found| found[1].to_owned()).collect();
    assert!(names.len() >= 7, "{names:?}");
    for name in names {
        assert!(page.contains(&format!("# TYPE {name} ")), "the daemon has no {name}");
    }
}
