//! Which cookies say who is calling. Stored records hold a hash of them, so a name that moves in
//! or out of these lists makes the retries that span that upgrade a 409.

const SESSION_PARTS: [&str; 11] = [
    "sess",
    "auth",
    "token",
    "jwt",
    "login",
    "logged_in",
    "remember",
    "identity",
    "apikey",
    "api_key",
    "aspnet",
];
const SESSION_NAMES: [&str; 7] = ["id", "uid", "user", "userid", "user_id", "access", "sso"];

/// These sit beside a session, and change while it lasts.
const PASSING_PARTS: [&str; 12] = [
    "csrf",
    "xsrf",
    "forgery",
    "verificationtoken",
    "authenticity",
    "callback",
    "nonce",
    "verifier",
    "expir",
    "analytics",
    "consent",
    "affinity",
];

/// Analytics, chat widgets and bot filters, many of which have a "session" of their own.
const THIRD_PARTY_PREFIXES: [&str; 28] = [
    "__stripe",
    "__cf",
    "__hs",
    "_ga_",
    "_gat_",
    "_hj",
    "_uet",
    "_pk_",
    "_sp_",
    "_dd_",
    "_cs_",
    "_lr_",
    "_vwo",
    "_pin_",
    "_shopify_s",
    "ab.storage.",
    "ai_session",
    "ajs_",
    "amp_",
    "amplitude",
    "aws_waf",
    "crisp_",
    "intercom_",
    "mp_",
    "optimizely",
    "ph_",
    "rl_",
    "sbjs_",
];

fn is_session(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace('-', "_");
    let name = name.trim_start_matches("__host_").trim_start_matches("__secure_");
    let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
    let has_sid = || name.split(['_', '.', ':']).any(|it| it.ends_with("sid") && it != "ttcsid");
    !THIRD_PARTY_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        && (has(&SESSION_PARTS) || SESSION_NAMES.contains(&name) || has_sid())
        && !has(&PASSING_PARTS)
}

/// The session cookies in a `Cookie` header, in one order and spelling.
pub fn of_sessions(header: &str) -> String {
    let cookies = header.split(';').filter_map(|cookie| cookie.split_once('='));
    let mut sessions: Vec<_> = cookies
        .map(|(name, value)| [name.trim(), value.trim()])
        .filter(|[name, value]| !value.is_empty() && is_session(name))
        .collect();
    // Cookies of one name keep their order, since a server reads only one of them.
    sessions.sort_by_key(|[name, _]| *name);
    sessions.iter().flat_map(|[name, value]| [name, "=", value, ";"]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_cookies_of_a_session_count() {
        let sessions = "connect.sid sid JSESSIONID PHPSESSID _shop_session __session koa.sess jwt \
            __Secure-next-auth.session-token.0 __Host-id sb-abc-auth-token access_token appSession \
            .AspNetCore.Cookies wordpress_logged_in_1 _garden_session";
        let others = "__stripe_sid _ga _ga_1 _gid _hjSession_1 _hjSessionUser_1 _uetsid XSRF-TOKEN \
            csrftoken __Host-next-auth.csrf-token next-auth.callback-url intercom-session-a theme \
            ai_session sidebar_state .AspNetCore.Antiforgery.1 AWSALB aws-waf-token";
        for (names, expected) in [(sessions, true), (others, false)] {
            for name in names.split_whitespace() {
                assert_eq!(is_session(name), expected, "{name}");
            }
        }
        assert_eq!(of_sessions("sid=2=;_ga=1;  jwt=1; token=; sid=1; x"), "jwt=1;sid=2=;sid=1;");
    }
}
